"""Benchmarks beside the peers. docs/benchmarks/running.md tells how to run them and how to add one."""

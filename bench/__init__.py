"""Benchmarks beside the peers. docs/benchmarks.md tells how to run them and how to add one."""

"""Tables in batches, within a memory limit: from memory, from a file or on Dask. Nothing here knows a learner."""

"""From the options to the kind of workers that they ask for."""

from svmcore.base.extras import optional_module
from svmcore.compute.workers import Workers, available_cpus


def open_workers(threads: int | None, scheduler: str | None = None) -> Workers:
    """`threads` of this machine, by default all; with the Dask cluster at `scheduler`, if there is one."""
    if scheduler is None:
        return Workers(threads or available_cpus())
    optional_module("distributed", "dask")
    from svmcore.compute.cluster import Cluster

    return Cluster(scheduler, threads or available_cpus())

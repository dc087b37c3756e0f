"""A real Dask scheduler on loopback, in a thread of the test's process."""

import distributed


def local_cluster(workers=0):
    """Its `workers` are in threads too."""
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=2,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
    )

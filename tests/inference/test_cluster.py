import threading
import time

import pandas as pd
import psutil
import pytest
import torch
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_info

import choicefit as cf

MODEL = cf.Model("sdt", "mu ~ stimulus", "sd ~ stimulus", responses=[1, 2, 3])
ITEMS = {"stimulus": ["new", "old"]}


def test_a_cluster_gives_the_local_result_when_a_worker_dies():
    data = cf.simulate(MODEL, {"mu": 1, "sd": 1.3, "c": [0, 1]}, ITEMS, people=40, seed=1)
    how, killed = {"participant": "participant", "seed": 1, "quiet": True}, []
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):

        def kill():
            for _ in range(3000):
                if busy := [w for w in list(cluster.scheduler.workers.values()) if w.processing]:
                    psutil.Process(pid := cluster.workers[busy[0].name].pid).kill()
                    return killed.append(pid)
                time.sleep(0.01)
            return None

        (killer := threading.Thread(target=kill)).start()
        remote = cf.fit(MODEL, data, **how, cluster=cluster)
        killer.join()
        assert killed and not psutil.pid_exists(killed[0])
        study = cf.recover(
            MODEL, ITEMS, n=12, seed=1, quiet=True, cluster=cluster.scheduler_address
        )
        with pytest.raises(cf.InputError, match="one machine"):
            cf.fit(MODEL, data, **how, hierarchical=True, cluster=cluster)
    pd.testing.assert_frame_equal(
        remote.draws(), cf.fit(MODEL, data, **how, jobs=1).draws(), check_exact=True
    )
    alone = cf.recover(MODEL, ITEMS, n=12, seed=1, quiet=True, jobs=1)
    pd.testing.assert_frame_equal(study.estimates, alone.estimates, check_exact=True)


def test_threads_leave_the_callers_settings_as_they_were():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    pools = [pool["num_threads"] for pool in threadpool_info()]
    try:
        cf.recover(MODEL, ITEMS, n=35, seed=1, quiet=True, jobs=2)
        assert torch.get_num_threads() == 2
        assert [pool["num_threads"] for pool in threadpool_info()][: len(pools)] == pools
    finally:
        torch.set_num_threads(before)

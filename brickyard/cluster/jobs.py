"""Gives a run that was submitted as a Ray job the time for its last checkpoint."""

import json
import os
from collections.abc import Callable
from typing import Any

import ray

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"
STOP_VARIABLE = "RAY_JOB_STOP_WAIT_TIME_S"
STOP_SECONDS = 600
PATIENCE_SECONDS = 30


def lengthen_job_stop(warn: Callable[[str], None]) -> None:
    """Make `ray job stop` wait for this process to end, unless the user has chosen a time or this is no job.

    By default Ray kills a job 3 s after SIGTERM. The actor that supervises this job reads the time from its own
    environment when it is told to stop, so the variable can still be set there.
    """
    if JOB_VARIABLE not in os.environ or STOP_VARIABLE in os.environ:
        return
    name, value = STOP_VARIABLE, str(STOP_SECONDS)  # by value, as that actor may be unable to import this module
    try:
        call = job_supervisor(json.loads(os.environ[JOB_VARIABLE])["metadata"]["job_submission_id"]).__ray_call__
        ray.get(call.remote(lambda _: os.environ.update({name: value})), timeout=PATIENCE_SECONDS)
    except (ImportError, AttributeError, KeyError, ValueError, ray.exceptions.RayError) as error:
        warn(f"`ray job stop` allows only 3 s for a checkpoint ({error!r}); set {STOP_VARIABLE} in the job's env_vars")


def job_supervisor(submission_id: str) -> Any:
    """Return the handle of Ray's actor that runs this job's command."""
    from ray.dashboard.modules.job.common import JOB_ACTOR_NAME_TEMPLATE, SUPERVISOR_ACTOR_RAY_NAMESPACE

    return ray.get_actor(JOB_ACTOR_NAME_TEMPLATE.format(job_id=submission_id), SUPERVISOR_ACTOR_RAY_NAMESPACE)

"""Checks a zoo, or the samples of one large file, on a Dask cluster whose workers share a file system."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from assay import _core
from assay.arguments import Options, Path
from assay.commands import judged, worker_command
from assay.results import Report

if TYPE_CHECKING:
    from typing_extensions import Unpack

SHARDS_PER_WORKER = 4


def check_shard(
    shard: tuple[int, int], model: str, reference: str, settings: dict[str, Any], options: Options
) -> _core.Report:
    native = _core.Options.of(**options)
    return _core.check_files(model, reference, "", native, worker_command(), shard=shard, **settings)


def check(
    client: Any,
    model: Path,
    reference: Path | None = None,
    *,
    shards: int | None = None,
    cache: bool = True,
    timeout: float | None = None,
    filters: Sequence[str] = (),
    **options: Unpack[Options],
) -> Report:
    """As `assay.check`, on the workers of a `distributed.Client`. Dask runs a lost worker's shards again.

    A folder is divided by cases, and a single model by ranges of samples. Each shard uses all the cores of its
    machine, so give each worker one thread.
    """
    count = shards or SHARDS_PER_WORKER * max(1, len(client.nthreads()))
    paths = os.path.abspath(model), os.path.abspath(reference) if reference else ""
    settings = {"cache": cache, "timeout": timeout, "filters": list(filters)}
    # Not pure: the files may have changed since an equal call.
    futures = [client.submit(check_shard, (i + 1, count), *paths, settings, options, pure=False) for i in range(count)]
    return judged(_core.merge_reports(client.gather(futures)))

"""The operator's config.toml. A key that we do not know is an error, never ignored."""

import tomllib
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from p2pnode.common.names import suggestion
from p2pnode.errors import UserError
from p2pnode.home import Home

DEFAULT_LISTEN = "0.0.0.0:7420"


class Config(Struct, frozen=True, kw_only=True):
    listen: str | bool | None = None  # false is --no-listen; None leaves it as the last start had it
    advertise: tuple[str, ...] | None = None
    api_port: Annotated[int, Meta(ge=0, le=65535)] = 0
    max_jobs: Annotated[int, Meta(ge=1, le=64)] = 4
    job_memory_mb: Annotated[int, Meta(ge=384)] | None = None  # None is half of the machine's
    job_disk_mb: Annotated[int, Meta(ge=1)] = 1024
    job_cpu_seconds: Annotated[int, Meta(ge=1, le=2**31)] = 6 * 3600
    threads: Annotated[int, Meta(ge=1, le=1024)] = 1
    offline_after: Annotated[float, Meta(gt=0)] = 15.0
    answer_within: Annotated[float, Meta(gt=0)] = 86400.0
    on_approval: tuple[str, ...] = ()
    log_level: Literal["debug", "info", "warning", "error"] = "info"


def read_config(home: Home) -> Config:
    if not home.config.exists():
        return Config()
    try:
        table = tomllib.loads(home.config.read_text(encoding="utf-8-sig"))
        for key in table:
            if key not in Config.__struct_fields__:
                raise UserError(
                    f"{home.config}: unknown key '{key}'. {suggestion(key, Config.__struct_fields__)}"
                )
        return msgspec.convert(table, Config)
    except OSError as error:
        raise UserError(f"Cannot read {home.config}: {error.strerror}. Check its permissions.") from None
    except (ValueError, msgspec.ValidationError) as error:
        raise UserError(f"{home.config}: {error}. Correct it and start again.") from None

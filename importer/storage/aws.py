"""boto3's clients, and its errors sorted into ours."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import boto3
from botocore import exceptions as boto
from botocore.config import Config

from importer import errors

PASSING = re.compile("SlowDown|Throttl|RequestTimeout|ConditionalRequestConflict|OverLimit")
"""S3, SQS and KMS ask for patience under many names, often with the status 400 or 403."""
_making = threading.Lock()


def client(service: str, timeout: float, region: str | None = None, wait: float = 0) -> Any:
    """`wait` is how long the server may rightly stay silent, on top of the timeout."""
    # Clients are kept for the process: making one takes longer than fetching a chunk.
    # A forked worker must not share its parent's connections.
    context = os.getpid(), *(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _making:
        return _client(service, region, timeout, wait, context)


@lru_cache(maxsize=16)
def _client(service: str, region: str | None, seconds: float, wait: float, context: object) -> Any:
    session = boto3.Session()
    config = Config(
        connect_timeout=seconds,
        read_timeout=seconds + wait,
        retries={"mode": "standard", "total_max_attempts": 3},
        max_pool_connections=64,
        signature_version="s3v4" if service == "s3" else None,
        # Many S3-compatible servers refuse the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    region = region or os.environ.get("AWS_REGION") or session.region_name or "us-east-1"
    return session.client(service, region_name=region, config=config)


@contextmanager
def asking(place: str, verb: str = "read") -> Iterator[None]:
    """Turns whatever boto3 raises about this place into one of our errors."""
    cannot = f"Cannot {verb} {place}"
    try:
        yield
    except boto.ClientError as error:
        raise _refusal(error.response, place, cannot) from error
    except (boto.ReadTimeoutError, boto.ConnectTimeoutError) as error:
        raise errors.TimedOutError(f"{cannot}: no answer within timeouts.io.") from error
    except (boto.ConnectionError, boto.HTTPClientError, boto.IncompleteReadError) as error:
        # Not UnreachableError, which workers take to mean that the database is down.
        raise errors.TransientError(f"{cannot}: the connection failed.") from error
    except boto.NoCredentialsError as error:
        raise errors.UsageError(
            f"{cannot}: there are no AWS credentials. Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and"
            " AWS_SECRET_ACCESS_KEY."
        ) from error
    except boto.ParamValidationError as error:
        raise errors.UsageError(f"{cannot}: expected s3://bucket/key.") from error
    except boto.BotoCoreError as error:
        raise errors.UsageError(f"{cannot}: {error}") from error


def _refusal(response: Any, place: str, cannot: str) -> errors.ImporterError:
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code, message = (response.get("Error", {}).get(part, "") for part in ("Code", "Message"))
    if code in ("NoSuchKey", "404"):
        return errors.SourceMissingError(f"There is no file {place}.")
    if status in (412, 416):
        return errors.SourceChangedError(
            f"{place} changed during the run. Run it again once the file is complete."
        )
    passing = (status >= 500 and status != 501) or status == 429 or PASSING.search(code)
    kind = errors.TransientError if passing else errors.InputError
    advice = " Check the credentials and their IAM policy." * (status == 403 and not passing)
    return kind(f"{cannot}: {(message or code).rstrip('.')} ({code}).{advice}")

"""Folders and buckets: can they be read and written?"""

import os
import shutil
from pathlib import Path

from importer import storage
from importer.setup.doctor.findings import Finding, Findings, guarded

LITTLE_ROOM = 1 << 30
AWS = "check the name, the AWS credentials and region, AWS_ENDPOINT_URL and the IAM policy"


def _folder(subject: str, folder: Path, setting: str) -> Findings:
    there = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    other = f"or point `{setting}` elsewhere."
    if not there.is_dir():
        yield Finding(subject, "problem", f"{there} is not a folder.", f"Move it away, {other}")
    elif not os.access(there, os.W_OK | os.X_OK):
        fix = f"Give this user write access, {other}"
        yield Finding(subject, "problem", f"Cannot write in {there}.", fix)
    elif (free := shutil.disk_usage(there).free) < LITTLE_ROOM:
        message = f"The disk of {folder} has only {free >> 20} MB free."
        yield Finding(subject, "warning", message, f"Make room, {other}")
    else:
        yield Finding(subject, "ok", f"{folder} can be written, and has {free >> 30} GB free.")


def _bucket(subject: str, folder: str, timeout: float) -> Findings:
    """An upload that is begun and given up needs the right to write, and makes no object."""
    from importer.storage import aws

    bucket, _, key = f"{folder.rstrip('/')}/.doctor".removeprefix("s3://").partition("/")
    with aws.asking(folder, "write to"):
        client = aws.client("s3", timeout)
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
    with aws.asking(folder, "abort an upload to"):
        client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload)
    yield Finding(subject, "ok", f"{folder} can be written.")


def writable(subject: str, folder: str, setting: str, timeout: float) -> Findings:
    if storage.is_remote(folder):
        return guarded(subject, _bucket(subject, folder, timeout), f"For `{setting}`, {AWS}.")
    return guarded(subject, _folder(subject, Path(folder), setting), f"Correct `{setting}`.")

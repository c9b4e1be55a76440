"""How long this process waits for a silent server. Set without loading boto3."""

from importer.settings.config import Timeouts

seconds = Timeouts().io.amount


def set_timeout(timeouts: Timeouts) -> None:
    global seconds
    seconds = timeouts.io.amount

"""Run a workflow's commands on Dask workers, each on the one that Flowtime picks."""

from flowtime_client.commands.adapter import CommandAdapter
from flowtime_client.commands.command import Command, Outcome, log_name
from flowtime_client.commands.site import Site, connect

__all__ = ["Command", "CommandAdapter", "Outcome", "Site", "connect", "log_name"]

"""The objects that an unfinished save keeps under its store's URL."""

from fuel_stream.storage.manifest import RESERVED

STAGING = f"{RESERVED}/partial"
LEASE = f"{STAGING}/lease"
JOURNAL = f"{STAGING}/journal"
WORK = f"{STAGING}/work"
# There from before the old manifest is withdrawn until after the new one is put.
CLAIM = f"{STAGING}/claim"

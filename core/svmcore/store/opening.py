"""From a location to the kind of folder that it names."""

from pathlib import Path

from svmcore.base.urls import is_url
from svmcore.store.bucket import BucketFolder
from svmcore.store.folder import Folder, Location
from svmcore.store.local import LocalFolder


def open_folder(location: Location) -> Folder:
    return BucketFolder.at(location) if is_url(location) else LocalFolder(Path(location))

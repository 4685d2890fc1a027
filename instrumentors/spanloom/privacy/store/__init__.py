"""The content store. Spans carry references, and the content goes to a directory or an fsspec URL."""

from spanloom.privacy.store.layout import StoreError as StoreError
from spanloom.privacy.store.reading import read_content as read_content
from spanloom.privacy.store.writing import flush as flush

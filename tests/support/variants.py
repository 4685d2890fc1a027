"""Damaged copies of a reply."""

import copy


def variants(value, odd_values):
    """The value with each of its members in turn replaced by each odd value."""
    members = (
        value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    )
    for key, member in members:
        for replacement in (*odd_values, *variants(member, odd_values)):
            changed = copy.copy(value)
            changed[key] = replacement
            yield changed

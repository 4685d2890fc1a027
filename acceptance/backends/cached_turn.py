"""A turn whose model call says that 8 of its tokens came from the provider's cache."""

import spanloom
from tests.support import openai_replies as replies
from tests.support.http import Script

usage = replies.USAGE | {"prompt_tokens_details": {"cached_tokens": 8}}
with spanloom.turn("cached"):
    replies.client(Script(replies.chat(usage=usage))).chat.completions.create(
        model=replies.MODEL, messages=[]
    )

"""Every chat API behind one interface, so that one test can ask the same of them all."""
# ruff: noqa: RUF012

import warnings
from unittest.mock import ANY

from tests.support import anthropic_replies, cohere_replies, google_replies, openai_replies
from tests.support.http import Script, httpx_of, json_reply, sse_reply
from tests.support.modes import done, read_all
from tests.support.telemetry import PRICED, TIMED

SECRET = "hush-1234"


class Api:
    operation = "chat"
    particular = {}
    ends_with_done = True
    # The request is sent when the first event is asked for.
    is_lazy = False
    retries_streams = True
    takes_comments = True

    @property
    def model(self):
        return self.replies.MODEL

    @property
    def span_name(self):
        return f"{self.operation} {self.model}"

    @property
    def request_attributes(self):
        return self.particular | {
            "gen_ai.operation.name": self.operation,
            "gen_ai.provider.name": self.provider,
            "gen_ai.request.model": self.model,
            "server.address": "llm.test",
            "server.port": 80,
        }

    def attributes(self, stream=False):
        served = getattr(self.replies, "SERVED_MODEL", None)
        return {
            **self.request_attributes,
            **({"gen_ai.response.model": served} if served else {}),
            **({"gen_ai.request.stream": True, **TIMED} if stream else {}),
            "gen_ai.response.id": ANY,
            "gen_ai.response.finish_reasons": ("stop",),
            "gen_ai.usage.input_tokens": 23,
            "gen_ai.usage.output_tokens": 7,
            **PRICED,
        }

    def streamed(self, events, headers=None):
        return sse_reply(events, done=self.ends_with_done, headers=headers)

    def reply(self, stream, text="Sunny.", headers=None):
        whole = self.whole(text)
        return self.streamed(self.events(whole), headers) if stream else json_reply(whole, headers=headers)

    def opening(self):
        """The events of a reply, up to the one that says "Sun"."""
        events = self.events(self.whole("Sunny."))
        return events[: next(n for n, event in enumerate(events) if "'Sun'" in repr(event)) + 1]

    async def ask(self, client, stream=False, prompt="Weather?", **options):
        result = await self.send(client, stream, prompt, **options)
        return await read_all(result) if stream else result

    def send(self, client, stream=False, prompt="Weather?", **options):
        return done(self.create(client, stream, prompt, **options))

    def image(self, data):
        """A prompt with this image in base64, if the API takes images."""


class _Stainless(Api):
    secrets = {
        "extra_headers": {"x-key": SECRET},
        "extra_query": {"key": SECRET},
        "extra_body": {"key": SECRET},
    }

    @property
    def httpx(self):
        return httpx_of(self.library)

    def client(self, script, is_async=False, retries=0, **options):
        return self.replies.client(script, is_async, max_retries=retries, **options)

    def create(self, client, stream, prompt, through=None, **options):
        resource = self.resource(client)
        method = getattr(resource, through).create if through else resource.create
        return method(**self.arguments(prompt), stream=stream, **options)

    def helper(self, client):
        return self.resource(client).stream(**self.arguments("Weather?"))

    def arguments(self, prompt):
        return {"model": self.model, "messages": [{"role": "user", "content": prompt}]}


class OpenAIChat(_Stainless):
    library = provider = "openai"
    replies = openai_replies
    particular = {"openai.api.type": "chat_completions"}
    whole, events = staticmethod(openai_replies.completion), staticmethod(openai_replies.chunks)
    error_event = {"error": {"type": "overloaded", "message": "Busy."}}

    def resource(self, client):
        return client.chat.completions

    def helper(self, client):
        chat = client.chat if hasattr(client.chat.completions, "stream") else client.beta.chat
        return chat.completions.stream(**self.arguments("Weather?"))

    def image(self, data):
        return [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}]


class OpenAICompletions(OpenAIChat):
    operation = "text_completion"
    particular = {}
    helper = None
    image = Api.image

    def resource(self, client):
        return client.completions

    def arguments(self, prompt):
        return {"model": self.model, "prompt": prompt}

    def whole(self, text):
        choice = {"index": 0, "text": text, "finish_reason": "stop"}
        return openai_replies.completion(object="text_completion", choices=[choice])

    def events(self, whole):
        texts = openai_replies.pieces(whole["choices"][0]["text"])
        head = whole | {"usage": None}
        return [*(head | {"choices": [{"index": 0, "text": text}]} for text in texts), self.whole("")]


class OpenAIResponses(_Stainless):
    library = provider = "openai"
    replies = openai_replies
    particular = {"openai.api.type": "responses"}
    whole, events = staticmethod(openai_replies.response), staticmethod(openai_replies.response_events)
    ends_with_done = False
    error_event = {"type": "error", "code": "overloaded", "message": "Busy."}

    def resource(self, client):
        return client.responses

    def arguments(self, prompt):
        return {"model": self.model, "input": prompt}

    def image(self, data):
        return [
            {
                "role": "user",
                "content": [{"type": "input_image", "image_url": f"data:image/png;base64,{data}"}],
            }
        ]


class Anthropic(_Stainless):
    library = provider = "anthropic"
    replies = anthropic_replies
    particular = {"gen_ai.request.max_tokens": 50}
    whole, events = staticmethod(anthropic_replies.message), staticmethod(anthropic_replies.events)
    ends_with_done = False
    error_event = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}

    def resource(self, client):
        return client.messages

    def arguments(self, prompt):
        return super().arguments(prompt) | {"max_tokens": 50}

    def image(self, data):
        return [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}]


class _Google(Api):
    library, provider, operation = "google.genai", "gcp.gemini", "generate_content"
    replies = google_replies

    @property
    def httpx(self):
        return google_replies.httpx_module()

    def client(self, script, is_async=False, retries=0, **options):
        retrying = {"attempts": retries + 1, "initial_delay": 0.001, "max_delay": 0.001, "jitter": 0.001}
        return google_replies.client(script, is_async, retry_options=retrying, **options)


class GoogleGenerate(_Google):
    whole, events = staticmethod(google_replies.content), staticmethod(google_replies.chunks)
    ends_with_done = takes_comments = False
    is_lazy = True
    error_event = {"error": {"code": 503, "message": "Busy.", "status": "UNAVAILABLE"}}
    secrets = {"config": {"http_options": {"headers": {"x-key": SECRET}, "extra_body": {"key": SECRET}}}}

    def create(self, client, stream, prompt, **options):
        method = client.models.generate_content_stream if stream else client.models.generate_content
        return method(model=self.model, contents=prompt, **options)

    def image(self, data):
        return [{"inline_data": {"mime_type": "image/png", "data": data}}]


class GoogleInteractions(_Google):
    whole, events = staticmethod(google_replies.interaction), staticmethod(google_replies.interaction_events)
    error_event = {"event_type": "error", "error": {"code": "overloaded", "message": "Busy."}}
    secrets = _Stainless.secrets

    def create(self, client, stream, prompt, through=None, **options):
        resource = getattr(client.interactions, through) if through else client.interactions
        return resource.create(model=self.model, input=prompt, stream=stream, **options)

    def image(self, data):
        return [{"type": "image", "mime_type": "image/png", "data": data}]


class CohereV2(Api):
    library = provider = "cohere"
    replies = cohere_replies
    version = 2
    whole, events = staticmethod(cohere_replies.message), staticmethod(cohere_replies.events)
    is_lazy, retries_streams = True, False
    error_event = {"type": "message-end", "delta": {"finish_reason": "ERROR", "error": "Busy."}}
    secrets = {"additional_headers": {"x-key": SECRET}, "additional_body_parameters": {"key": SECRET}}

    @property
    def httpx(self):
        return cohere_replies.httpx_module()

    def client(self, script, is_async=False, retries=0, **options):
        return cohere_replies.client(script, is_async, self.version, **options), retries

    def create(self, client, stream, prompt, **options):
        client, retries = client
        method = client.chat_stream if stream else client.chat
        return method(
            model=self.model, **self.arguments(prompt), request_options={"max_retries": retries} | options
        )

    def arguments(self, prompt):
        return {"messages": [{"role": "user", "content": prompt}]}

    def image(self, data):
        return OpenAIChat().image(data)


class CohereV1(CohereV2):
    version = 1
    whole, events = staticmethod(cohere_replies.message_v1), staticmethod(cohere_replies.events_v1)
    streamed = staticmethod(cohere_replies.lines_reply)
    ends_with_done = takes_comments = False
    error_event = {"event_type": "stream-end", "finish_reason": "ERROR", "response": {"text": "Sun"}}
    image = Api.image

    def arguments(self, prompt):
        return {"message": prompt}


KINDS = (
    OpenAIChat,
    OpenAICompletions,
    OpenAIResponses,
    Anthropic,
    GoogleGenerate,
    GoogleInteractions,
    CohereV1,
    CohereV2,
)
APIS = [kind() for kind in KINDS]
# What the SDKs import lazily is loaded before the tests freeze the heap, so collections stay quick.
with warnings.catch_warnings(action="ignore"):
    for api in APIS:
        api.create(api.client(Script(api.reply(False))), False, "Hi")

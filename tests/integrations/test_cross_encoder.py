"""A real sentence-transformers model behind each framework's reranker."""

import json
import subprocess
import sys

import pytest

import spanloom

sentence_transformers = pytest.importorskip(
    "sentence_transformers", reason="sentence-transformers is not installed; run `nox -s cross_encoder`"
)

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY = "What is the capital of Norway?"
TEXTS = {"fruit": "Bananas are yellow.", "oslo": "Oslo is the capital of Norway."}


@pytest.fixture(scope="module", autouse=True)
def cached_model():
    """Tests reach only loopback, so another process fills the model cache."""
    script = f"import sentence_transformers; sentence_transformers.CrossEncoder({MODEL!r})"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        yield


@pytest.fixture(scope="module")
def encoder():
    return sentence_transformers.CrossEncoder(MODEL)


def nodes():
    from llama_index.core.schema import NodeWithScore, TextNode

    return [NodeWithScore(node=TextNode(id_=key, text=text), score=0.5) for key, text in TEXTS.items()]


def assert_reranked(telemetry, encoder):
    assert telemetry.tree() == [f"rerank {MODEL}"]
    attributes = telemetry.attributes()
    assert attributes["app.reranker.model"] == MODEL
    assert attributes["app.rerank.input_doc_ids"] == ("fruit", "oslo")
    assert attributes["app.rerank.output_doc_ids"] == ("oslo",)
    expected = float(encoder.predict([(QUERY, TEXTS["oslo"])])[0])
    assert attributes["app.rerank.output_scores"] == pytest.approx((expected,), abs=1e-3)


def test_llama_index_reranker(telemetry, encoder):
    from llama_index.core.postprocessor import SentenceTransformerRerank

    telemetry.instrument()
    reranker = SentenceTransformerRerank(model=MODEL, top_n=1, trust_remote_code=False)
    reranker.postprocess_nodes(nodes(), query_str=QUERY)
    assert_reranked(telemetry, encoder)
    assert [item["score"] for item in json.loads(telemetry.attributes()["spanloom.input_documents"])] == [
        0.5
    ] * 2


def test_own_postprocessor_that_does_not_name_its_model(telemetry, encoder):
    from llama_index.core.postprocessor.types import BaseNodePostprocessor

    class Best(BaseNodePostprocessor):
        def _postprocess_nodes(self, nodes, query_bundle=None):
            best = encoder.rank(query_bundle.query_str, [node.text for node in nodes])[0]
            nodes[best["corpus_id"]].score = best["score"]
            return [nodes[best["corpus_id"]]]

    telemetry.instrument()
    Best().postprocess_nodes(nodes(), query_str=QUERY)
    assert_reranked(telemetry, encoder)


def test_langchain_reranker(telemetry, encoder):
    from langchain_classic.retrievers.document_compressors import CrossEncoderReranker
    from langchain_community.cross_encoders import HuggingFaceCrossEncoder
    from langchain_core.documents import Document

    telemetry.instrument()
    spanloom.LlamaIndexInstrumentor().uninstrument()
    reranker = CrossEncoderReranker(model=HuggingFaceCrossEncoder(model_name=MODEL), top_n=1)
    reranker.compress_documents([Document(text, id=key) for key, text in TEXTS.items()], QUERY)
    assert_reranked(telemetry, encoder)


def test_encoder_outside_a_reranker_has_no_span(telemetry, encoder):
    telemetry.instrument()
    assert len(encoder.predict([(QUERY, text) for text in TEXTS.values()])) == 2
    assert not telemetry.spans

from sentence_transformers import SentenceTransformer

TEXTS = ["a repo that loads", "a text too long for any tiny model " * 20]


def use(source, **load):
    model = SentenceTransformer(source, device="cpu", **load)
    return {
        "embeddings": model.encode(TEXTS, convert_to_tensor=True),
        "queries": model.encode_query(TEXTS, convert_to_tensor=True),
        "width": model.get_embedding_dimension(),
    }

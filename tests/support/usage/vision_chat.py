from transformers import AutoModelForImageTextToText, AutoProcessor

from tests.support.usage.causal_lm import COMPARED_LOGITS, TEXT
from tests.support.usage.image_classifier import picture


def use(source, **load):
    model = AutoModelForImageTextToText.from_pretrained(source, **load)
    processor = AutoProcessor.from_pretrained(source)
    inputs = processor(images=picture(), text=processor.image_token + TEXT, return_tensors="pt")
    return {"ids": inputs.input_ids.tolist(), "logits": model(**inputs).logits[..., :COMPARED_LOGITS]}

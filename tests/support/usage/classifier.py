from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tests.support.usage.causal_lm import read_text


def use(source, **load):
    model = AutoModelForSequenceClassification.from_pretrained(source, **load)
    seen = read_text(AutoTokenizer.from_pretrained(source), model)
    return seen | {"labels": [model.config.id2label[number] for number in range(seen["logits"].shape[-1])]}

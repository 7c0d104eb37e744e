import numpy
import torch
from transformers import AutoModelForSpeechSeq2Seq, AutoProcessor

from tests.support.usage.causal_lm import COMPARED_LOGITS, TEXT

RATE = 16000


def use(source, **load):
    model = AutoModelForSpeechSeq2Seq.from_pretrained(source, **load)
    processor = AutoProcessor.from_pretrained(source)
    inputs = processor(numpy.sin(numpy.arange(RATE // 2) / 7), sampling_rate=RATE, return_tensors="pt")
    ids = processor.tokenizer(TEXT).input_ids
    return {"ids": ids, "logits": model(**inputs, decoder_input_ids=torch.tensor([ids])).logits[..., :COMPARED_LOGITS]}

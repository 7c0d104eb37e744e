import numpy
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification


def picture():
    return Image.fromarray(numpy.random.default_rng(0).integers(0, 256, (30, 42, 3), dtype="uint8"))


def use(source, **load):
    model = AutoModelForImageClassification.from_pretrained(source, **load)
    inputs = AutoImageProcessor.from_pretrained(source)(picture(), return_tensors="pt")
    return {"pixels": inputs.pixel_values, "logits": model(**inputs).logits}

from tests.support.usage import pipeline


def use(source, **load):
    return pipeline.use(source, trust_remote_code=True, **load)

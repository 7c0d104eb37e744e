"""Tokenizers: their class, their files, and their ids against the model's."""

from collections import Counter
from collections.abc import Iterator

from repolint import catalog
from repolint.catalog import Role
from repolint.formats import tokenizer_json
from repolint.formats.impostors import POINTER_BYTES
from repolint.formats.vocabulary_file import is_binary
from repolint.loading import tokenizer as loading
from repolint.repo import task
from repolint.repo.class_names import defining_file
from repolint.repo.kind import Kind
from repolint.repo.merges import merges_of
from repolint.repo.model import Repo
from repolint.repo.model_config import model_config
from repolint.repo.part import Part
from repolint.repo.processor import processors
from repolint.repo.token_ids import TokenIds, damage, token_ids
from repolint.repo.tokenizer import Tokenizer, tokenizers
from repolint.repo.tokenizer_settings import refused_settings
from repolint.vocabulary import Location, Problem, Severity, Skip, rule
from repolint.wording import closest, count, did_you_mean, listed, shown

SAVE_AGAIN = "save the tokenizer again from the one that the model was trained with"
UNREADABLE = ["invalid-json", "invalid-tokenizer-json", "invalid-tokenizer-config", "tokenizer-class-mismatch"]
UNSOUND = [*UNREADABLE, "empty-vocabulary", "invalid-merges"]
PLAIN_SPLITTERS = ("GPT2Tokenizer", "GPTNeoXTokenizer", "RobertaTokenizer", "CodeGenTokenizer")
# These look the placeholder up before they replace it. Others, such as Gemma 3, mask it first.
EMBED_PLACEHOLDERS = ("llava", "vipllava", "qwen2_vl", "qwen2_5_vl", "qwen3_vl", "mistral3", "idefics3", "smolvlm")
POSITION_TABLES = ("embeddings.position_embeddings.weight", "wpe.weight", "decoder.embed_positions.weight")
# Their positions start after the padding id.
OFFSET_POSITIONS = ("roberta", "xlm-roberta", "xlm-roberta-xl", "camembert", "mpnet", "longformer", "data2vec-text")
NO_LIMIT = 10**9


def _about(repo: Repo, part: Part, message: str, at: Location | str, help: str, certain: bool = True) -> Problem:
    if not certain:
        return Problem(message, at, help, severity=Severity.WARNING, component=part.name)
    return Problem(message, at, help, breaks=repo.loads, component=part.name)


def _absent(tokenizer: Tokenizer) -> list[str]:
    return [name for name in tokenizer.sources if not tokenizer.part.has(name)]


def _unknown_class(tokenizer: Tokenizer) -> bool:
    """Whether the loader tries the declared class, and does not find it."""
    name = tokenizer.declared[0] if tokenizer.declared else None
    heeded = tokenizer.class_name == loading.GENERIC and loading.heeds_declared_class(tokenizer.model_type)
    return heeded and isinstance(name, str) and loading.canonical(name) is None


@rule(Severity.ERROR)
def missing_tokenizer(repo: Repo) -> Iterator[Problem]:
    """A model that reads text has no tokenizer."""
    if repo.pipeline:
        holders = [
            item.part for item in processors(repo) if "tokenizer" in loading.traits(item.class_name).get("parts", ())
        ]
    else:
        holders = repo.parts_of(Role.TRANSFORMERS_MODEL)
    for holder in holders:
        if any(part.folder == holder.folder for part in repo.parts_of(Role.TOKENIZER)):
            continue
        tokenizer = Tokenizer(Part(repo.files, "tokenizer", holder.folder, Role.TOKENIZER), None)
        if not (absent := _absent(tokenizer)):
            continue
        at, remedy = holder.path(absent[0]), "call the tokenizer's save_pretrained on this folder, and upload its files"
        if repo.pipeline:
            yield _about(repo, holder, f"{holder.name} has no {absent[0]} for its tokenizer", at, remedy)
            continue
        config, registered = model_config(holder), loading.of_type(tokenizer.model_type)
        only_text = "tokenizer" in registered and not {"image_processor", "feature_extractor"} & registered.keys()
        embeds = repo.kind is Kind.SENTENCE_TRANSFORMER or task.task(repo) == "feature-extraction"
        if config and (task.task(repo) in task.NEED_TEXT or (embeds and only_text)):
            # A speech encoder that was only pretrained has no alphabet yet.
            untuned = "feature_extractor" in registered and task.architecture(holder).endswith(("PreTraining", "Model"))
            outcome = "builds one with no vocabulary" if tokenizer.traits.get("model") else "raises"
            message = f"the repo has no tokenizer, so AutoTokenizer {outcome}"
            yield _about(repo, holder, message, at, remedy, task.is_stock(holder) and not untuned)
        elif config and config.text.declares("vocab_size"):
            remedy += ", or say in the card which one to use"
            yield Problem("the repo has no tokenizer", at, remedy, severity=Severity.INFO)


@rule(Severity.ERROR, unless=["invalid-json", "wrong-component-type"])
def missing_vocabulary(repo: Repo) -> Iterator[Problem]:
    """A tokenizer lacks a file that its class takes the vocabulary from."""
    for tokenizer in tokenizers(repo):
        part = tokenizer.part
        if not (absent := _absent(tokenizer)) or _unknown_class(tokenizer):
            continue
        twin = closest(absent[0], set(repo.files.names_in(part.folder)) - {"tokenizer_config.json", "tokenizer.model"})
        remedy = f"upload {listed(absent)}, or {SAVE_AGAIN}"
        if twin and part.path(twin) not in part.small_files:
            remedy = f"if {twin} is that file, rename it to {absent[0]}"
        # A stray word list beside a model that reads no text is not half a tokenizer.
        is_meant: object = repo.pipeline or tokenizer.config or tokenizer.class_name != loading.GENERIC
        is_meant = is_meant or (
            tokenizer.model and task.task(repo) in task.NEED_TEXT and task.is_stock(tokenizer.model)
        )
        message = f"the tokenizer loads as {tokenizer.class_name}, which has no vocabulary without {listed(absent)}"
        yield _about(repo, part, message, part.path(absent[0]), remedy, bool(is_meant))


@rule(Severity.ERROR)
def unknown_tokenizer_class(repo: Repo) -> Iterator[Problem | Skip]:
    """`tokenizer_class` is not a tokenizer that transformers has."""
    for tokenizer in tokenizers(repo):
        part = tokenizer.part
        if tokenizer.config and tokenizer.config.get("auto_map") and tokenizer.class_name is None:
            yield Skip(f"the vocabulary of {part.name}", "the repo's own code loads it")
            continue
        if not tokenizer.declared:
            continue
        name, file = tokenizer.declared
        at, remedy = file.at("tokenizer_class"), "name the class that saved the tokenizer"
        if not isinstance(name, str):
            yield _about(repo, part, f"tokenizer_class is {shown(name)} where a class name belongs", at, remedy)
        elif _unknown_class(tokenizer):
            message = f"transformers {catalog.version('transformers')} has no tokenizer {shown(name)}"
            roles = catalog.section("transformers")["roles"]
            # The ending that all share would make any two names look alike.
            stems = {known.partition("Tokenizer")[0] for known in roles if known.endswith("Tokenizer")} - {"Auto"}
            if stem := closest(name.partition("Tokeni")[0], stems):
                message += f" (did you mean {stem}Tokenizer?)"
            if source := defining_file(repo.files, name, part.folder):
                remedy = f"add an auto_map entry for AutoTokenizer that names the class in {source}"
            only_guess = file is not tokenizer.config and not loading.of_type(tokenizer.model_type).get("tokenizer")
            if _absent(tokenizer) or only_guess:
                empty = not source and not any(repo.files.size(part.path(item)) for item in _word_files(part))
                certain = not source and (task.saved_by_known_release(part) or (empty and not only_guess))
                yield _about(repo, part, f"{message}, and the loader has nothing to fall back on", at, remedy, certain)
            else:
                yield _about(
                    repo, part, f"{message}; the loader falls back on {tokenizer.sources[0]}", at, remedy, False
                )
        elif tokenizer.class_name is None and _is_other_class(name):
            yield _about(repo, part, f"tokenizer_class is {name}, which is no concrete tokenizer", at, remedy)


def _is_other_class(name: str) -> bool:
    is_other = catalog.role("transformers", name) not in (None, Role.TOKENIZER)
    return is_other and (name == "AutoTokenizer" or not name.endswith("Tokenizer"))


def _word_files(part: Part) -> list[str]:
    names = part.files.names_in(part.folder)
    return [
        name
        for name in names
        if is_binary(name) or name.endswith(".tiktoken") or "vocab" in name or name == "merges.txt"
    ]


@rule(Severity.ERROR)
def damaged_vocabulary(repo: Repo) -> Iterator[Problem]:
    """A vocabulary file is empty, cut short, a Git LFS pointer or a web page."""
    for tokenizer in tokenizers(repo):
        part = tokenizer.part
        faults = []
        for name in dict.fromkeys([*tokenizer.sources, *_word_files(part)]):
            is_read = name in tokenizer.sources
            # Of the files that the loader passes over, only those too small to be real are worth a read.
            if name.endswith(".json") or not (is_read or repo.files.size(part.path(name)) < POINTER_BYTES):
                continue
            if (fault := damage(part, name)) and (is_read or fault.cause in ("is empty", "is a Git LFS pointer")):
                if name == "merges.txt" and fault.cause == "is empty":
                    continue  # right for a vocabulary of characters; incomplete-merges tells the two apart
                is_only_source = tokenizer.class_name is None and not part.has("tokenizer.json") and is_binary(name)
                faults.append((is_read or is_only_source, name, fault))
        for certain, name, fault in [item for item in faults if item[0]] or faults:
            yield _about(repo, part, f"{name} {fault.cause}", part.path(name), fault.remedy, certain)


@rule(Severity.ERROR)
def invalid_tokenizer_json(repo: Repo) -> Iterator[Problem]:
    """tokenizer.json or vocab.json is JSON, but the tokenizers library refuses its structure."""
    for tokenizer in tokenizers(repo):
        part = tokenizer.part
        if tokenizer.sources == ["tokenizer.json"] and (full := tokenizer.full) and isinstance(full.value, dict):
            whole = not tokenizer.traits.get("rebuilds") or full.get("model", "type") in (None, "Unigram")
            needs_added = not tokenizer.config or "added_tokens_decoder" not in tokenizer.config.mapping()
            fault = next(tokenizer_json.faults(full, whole, needs_added), None)
            if not fault and not tokenizer.traits.get("own_post_processor"):
                fault = next(tokenizer_json.undefined_insertions(full), None)
            if fault:
                at = full.at(*fault.keys)
                yield _about(repo, part, f"tokenizer.json {fault.cause}", at, SAVE_AGAIN, not fault.maybe_newer)
        elif "vocab.json" in tokenizer.sources and not tokenizer.traits["python"] and (file := part.json("vocab.json")):
            token = tokenizer_json.first_bad_id(file.mapping())
            if token is not None:
                message = f"vocab.json gives {shown(token)} the id {shown(file.get(token))}"
                yield _about(repo, part, message, file.at(token), SAVE_AGAIN)


@rule(Severity.ERROR)
def invalid_tokenizer_config(repo: Repo) -> Iterator[Problem]:
    """A special token or another setting of a tokenizer has a form that the loader refuses."""
    for tokenizer in tokenizers(repo):
        seen = set()
        for file, keys, wanted in refused_settings(tokenizer) if tokenizer.traits else ():
            if wanted not in seen:
                seen.add(wanted)
                message = (
                    f"{keys[0]} {'holds' if keys[1:] else 'is'} {shown(file.get(*keys))}, which the loader refuses"
                )
                yield _about(repo, tokenizer.part, message, file.at(*keys), f"write {wanted}")


@rule(Severity.ERROR, unless=["invalid-tokenizer-json", "wrong-component-type"])
def tokenizer_class_mismatch(repo: Repo) -> Iterator[Problem]:
    """The tokenizer's class builds another kind of tokenizer than tokenizer.json describes."""
    for tokenizer in tokenizers(repo):
        part, full, traits, name = tokenizer.part, tokenizer.full, tokenizer.traits, tokenizer.class_name
        if full is None or "model" not in traits or not full.mapping("model"):
            continue
        at = tokenizer.declared[1].at("tokenizer_class") if tokenizer.declared else Location(part.config_path)
        remedy = 'set tokenizer_class to "PreTrainedTokenizerFast", which takes tokenizer.json as it is'
        if repo.pipeline and not tokenizer.is_auto:
            at, remedy = repo.pipeline.index.at(part.name, 1), "name the class that saved the tokenizer"
        elif not loading.heeds_declared_class(tokenizer.model_type):
            remedy = f"the model type decides the class; tell users to load it with {loading.GENERIC}.from_pretrained"
        kind = tokenizer_json.algorithm(full)
        byte_steps = [
            keys for stage in tokenizer_json.STAGES for keys in tokenizer_json.typed_steps(full, stage, "ByteLevel")
        ]
        lowers = full.get("normalizer", "lowercase")
        asked = tokenizer.config.mapping().get("do_lower_case", True) if tokenizer.config else True
        if kind != traits["model"] or (kind == "BPE" and bool(byte_steps) != traits["byte_level"]):
            built = f"{'byte-level ' * traits['byte_level']}{traits['model']}"
            message = (
                f"{name} builds a {built} tokenizer, but tokenizer.json is {'byte-level ' * bool(byte_steps)}{kind}"
            )
            yield _about(repo, part, message, at, remedy, (kind, traits["model"]) != ("WordLevel", "WordPiece"))
        elif name in PLAIN_SPLITTERS and tokenizer_json.typed_steps(full, "pre_tokenizer", "Split"):
            yield _about(repo, part, f"{name} drops the pattern by which tokenizer.json splits text", at, remedy, False)
        elif name in ("BertTokenizer", "DistilBertTokenizer") and isinstance(lowers, bool) and lowers != bool(asked):
            message = f"{name} goes by do_lower_case, which is {shown(asked)}, but tokenizer.json says {shown(lowers)}"
            at = tokenizer.config.at("do_lower_case") if tokenizer.config else at
            yield _about(repo, part, message, at, "set do_lower_case as it was in training", False)


@rule(Severity.ERROR, unless=[*UNREADABLE, "empty-vocabulary"])
def invalid_merges(repo: Repo) -> Iterator[Problem]:
    """A merge is malformed, or needs a token that the vocabulary lacks."""
    for ids in token_ids(repo):
        if (merges := merges_of(ids)) and (fault := merges.first_fault()):
            remedy = "take the merges and the vocabulary, unedited, from the same tokenizer"
            yield _about(repo, ids.tokenizer.part, f"{merges.name} {fault[1]}", merges.at(fault[0]), remedy)


@rule(Severity.ERROR, unless=UNSOUND)
def incomplete_merges(repo: Repo) -> Iterator[Problem]:
    """No merge makes a large part of the vocabulary, so text falls into smaller tokens than the model knows."""
    for ids in token_ids(repo):
        if (merges := merges_of(ids)) and (lost := merges.unreachable()):
            message = f"{merges.name} has no merges for much of the vocabulary, such as {listed(map(shown, lost[:3]))}"
            # Vocabularies are sometimes extended without merges, and trained that way.
            full = ids.tokenizer.full
            certain = not full or not (merges.rows or full.get("model", "ignore_merges"))
            yield _about(repo, ids.tokenizer.part, message, merges.at(), SAVE_AGAIN, certain)


@rule(Severity.ERROR, unless=UNREADABLE)
def empty_vocabulary(repo: Repo) -> Iterator[Problem]:
    """The vocabulary holds only special tokens, or far fewer tokens than the model has."""
    for ids in token_ids(repo):
        part, total = ids.tokenizer.part, len(ids.base) + len(ids.appended)
        at = part.path(ids.tokenizer.sources[0])
        if total < 250 and len({*ids.base, *ids.appended} - ids.special) <= 1:
            message = f"the vocabulary has {count(total, 'token')}, and none for text"
            yield _about(repo, part, message, at, SAVE_AGAIN, not ids.base or total < (ids.rows or NO_LIMIT) / 2)
        elif ids.rows and 1000 <= total < 0.7 * ids.rows:
            message = f"the tokenizer has {total:,} tokens, but the embedding has {ids.rows:,} rows"
            yield _about(repo, part, message, at, "check that the file is whole, and is this model's", False)


@rule(Severity.ERROR, unless=UNSOUND)
def missing_unknown_token(repo: Repo) -> Iterator[Problem]:
    """The token for unknown words is not in the vocabulary, so the first such word raises."""
    for ids in token_ids(repo):
        tokenizer, full = ids.tokenizer, ids.tokenizer.full
        if tokenizer.traits.get("model") == "WordPiece":
            named, kind = tokenizer.special("unk_token"), "WordPiece"
            token = named.text if named else tokenizer.traits["special"].get("unk_token")
        elif full and ids.exact and not tokenizer.traits.get("rebuilds"):
            token, kind = full.string("model", "unk_token"), tokenizer_json.algorithm(full) or ""
        else:
            continue
        if token and kind in ("WordPiece", "WordLevel") and token not in ids.base:
            message = f"the vocabulary lacks {shown(token)}, which stands for unknown words"
            at, remedy = tokenizer.part.path(tokenizer.sources[0]), "set unk_token to the one that the vocabulary has"
            yield _about(repo, tokenizer.part, message, at, remedy, kind == "WordPiece")


def _in_every_use(ids: TokenIds) -> set[str]:
    """The special tokens that reach the model in ordinary use."""
    tokenizer, config = ids.tokenizer, ids.model_config
    names = ["pad_token", "bos_token", "eos_token", "cls_token", "sep_token"]
    names += ["unk_token"] * (tokenizer.class_name != "VitsTokenizer")  # which drops unknown characters
    names += ["mask_token"] * task.architecture(tokenizer.model).endswith("ForMaskedLM")
    used = {tokenizer.named[name].text for name in names if name in tokenizer.named}
    template = (tokenizer.part.files.data(tokenizer.part.path("chat_template.jinja")) or b"").decode("utf-8", "replace")
    template = template or str(tokenizer.config.get("chat_template") if tokenizer.config else "")
    numbers = [
        config.integer(f"{kind}_token_{end}")
        for kind in ("image", "video", "audio")
        for end in ("id", "index")
        if config
    ]
    embeds_them = config is not None and (config.model_type or "").startswith(EMBED_PLACEHOLDERS)
    for text in ids.special:
        is_beyond = (number := ids.get(text)) is not None and number >= (ids.rows or 0)
        if is_beyond and (embeds_them if number in numbers else text in template):
            used.add(text)
    return used


@rule(Severity.ERROR, unless=[*UNSOUND, "missing-unknown-token"])
def token_beyond_embedding(repo: Repo) -> Iterator[Problem]:
    """The tokenizer gives ids for which the model's embedding has no row."""
    for ids in token_ids(repo):
        if (rows := ids.rows) is None or max([0, max(ids.base.values(), default=0), *ids.appended.values()]) < rows:
            continue
        tokenizer = ids.tokenizer
        beyond = {
            text: number for table in (ids.base, ids.appended) for text, number in table.items() if number >= rows
        }
        used = _in_every_use(ids)
        harmful = [text for text in beyond if text in used or text not in ids.special]
        first = (harmful or list(beyond))[0]
        message = f"{shown(first)} has the id {beyond[first]}, but the embedding has {count(rows, 'row')}"
        if len(beyond) > 1:
            message += f"; {count(len(beyond) - 1, 'more token lies', 'more tokens lie')} beyond it"
        remedy = "call model.resize_token_embeddings(len(tokenizer)) and save both, or ship the model's own tokenizer"
        if first not in ids.base and first not in tokenizer.added:
            remedy = "the loader appends it because the vocabulary lacks it; name a token that the vocabulary has"
        at = ids.spelt[first].at if first in ids.spelt else tokenizer.part.path(tokenizer.sources[0])
        yield _about(repo, tokenizer.part, message, at, remedy, bool(harmful))


@rule(Severity.WARNING, unless=[*UNSOUND, "missing-unknown-token", "token-beyond-embedding"])
def unknown_special_token(repo: Repo) -> Iterator[Problem]:
    """A special token is not in the vocabulary, so the loader gives it a new id that the model never saw."""
    for ids in token_ids(repo):
        tokenizer = ids.tokenizer
        for name, token in tokenizer.named.items() if ids.exact else ():
            if token.text not in tokenizer.added and ids.appended.get(token.text, NO_LIMIT) < (ids.rows or NO_LIMIT):
                message = (
                    f"{name} {shown(token.text)} is not in the vocabulary{did_you_mean(token.text, tokenizer.added)}"
                )
                yield _about(repo, tokenizer.part, message, token.at, "name a token that the vocabulary has", False)
                break


@rule(Severity.ERROR, unless=[*UNSOUND, "token-beyond-embedding"])
def conflicting_token_id(repo: Repo) -> Iterator[Problem]:
    """A file gives a token another id than the loaded tokenizer does."""
    for ids in token_ids(repo):
        if ids.exact and (problem := next(_conflicts(repo, ids), None)):
            yield problem


def _conflicts(repo: Repo, ids: TokenIds) -> Iterator[Problem]:
    tokenizer, part = ids.tokenizer, ids.tokenizer.part
    for token, stated in ids.inserted:
        if (real := ids.get(token.text)) not in (None, stated):
            message = f"the post-processor inserts {shown(token.text)} as {stated}, but its id is {real}"
            yield _about(repo, part, message, token.at, f"write {real}")
        elif stated >= (ids.rows or NO_LIMIT):
            message = f"the post-processor inserts the id {stated}, but the embedding has {ids.rows} rows"
            yield _about(repo, part, message, token.at, SAVE_AGAIN)
    # Other classes insert tokens of their own among the added ones.
    if tokenizer.sources == ["tokenizer.json"] or tokenizer.class_name in (*PLAIN_SPLITTERS, "Qwen2Tokenizer"):
        levels = ids.model_config.walk() if ids.model_config else ()
        values = [value for level in levels for name, value in level.fields.items() if "_token_i" in name]
        relied_on = [number for value in values for number in (value if isinstance(value, list) else [value])]
        moved = [
            (stated, token) for stated, token in tokenizer.added.values() if ids.get(token.text) not in (None, stated)
        ]
        for stated, token in sorted(moved, key=lambda row: row[0] not in relied_on)[:1]:
            message = (
                f"{shown(token.text)} is listed with the id {stated}, but the loader gives it {ids.get(token.text)}"
            )
            remedy = "added tokens are numbered on from the vocabulary without gaps; restore those that were removed"
            yield _about(repo, part, message, token.at, remedy, stated in relied_on and token.text in ids.appended)
    for key in tokenizer.config.mapping("added_tokens_decoder") if tokenizer.config else ():
        assert tokenizer.config
        text = tokenizer.config.string("added_tokens_decoder", key, "content") or ""
        if tokenizer.full and text in tokenizer.added and key != str(tokenizer.added[text][0]):
            message = f"{shown(text)} has the id {key} here, but {tokenizer.added[text][0]} in tokenizer.json"
            yield _about(repo, part, message, tokenizer.config.at("added_tokens_decoder", key), SAVE_AGAIN, False)
    if len(set(ids.base.values())) < len(ids.base):
        shared = Counter(ids.base.values()).most_common(1)[0][0]
        message = (
            f"{listed(shown(text) for text, number in ids.base.items() if number == shared)} share the id {shared}"
        )
        yield _about(repo, part, message, part.path(tokenizer.sources[0]), SAVE_AGAIN, False)


@rule(Severity.INFO, unless=[*UNSOUND, "token-beyond-embedding", "conflicting-token-id"])
def special_id_differs(repo: Repo) -> Iterator[Problem]:
    """config.json gives the padding or start token another id than the tokenizer does."""
    for ids in token_ids(repo) if not repo.pipeline else ():
        for name in ("pad_token", "bos_token") if ids.exact and ids.model_config else ():
            assert ids.model_config
            config, token = ids.model_config.text, ids.tokenizer.named.get(name)
            stated = config.integer(f"{name}_id") if config.declares(f"{name}_id") else None
            if token and stated not in (None, real := ids.get(token.text)):
                message = f"{name}_id is {stated}, but the tokenizer's {name} {shown(token.text)} has the id {real}"
                yield Problem(message, config.at(f"{name}_id"), "make both name the token that training used")


@rule(Severity.WARNING, unless=UNREADABLE)
def baked_in_truncation(repo: Repo) -> Iterator[Problem]:
    """tokenizer.json cuts or pads every input to a fixed length."""
    for tokenizer in tokenizers(repo):
        if (full := tokenizer.full) is None:
            continue
        generates = not repo.pipeline and task.architecture(tokenizer.model).endswith(("ForCausalLM", "LMHeadModel"))
        for verb, keys in (("cuts", ("truncation", "max_length")), ("pads", ("padding", "strategy", "Fixed"))):
            if length := full.integer(*keys):
                yield Problem(
                    f"tokenizer.json {verb} every input to {length:,} tokens for readers other than transformers",
                    at=full.at(*keys),
                    help='set "truncation" and "padding" to null',
                    severity=None if generates else Severity.INFO,
                )
                break


@rule(Severity.WARNING, unless=UNREADABLE)
def max_length_beyond_positions(repo: Repo) -> Iterator[Problem]:
    """`truncation=True` lets through more tokens than the model has positions."""
    for tokenizer in tokenizers(repo) if repo.kind is Kind.TRANSFORMERS_MODEL else ():
        config = model_config(tokenizer.model) if tokenizer.model else None
        positions = config.integer("max_position_embeddings") if config else None
        if not config or not positions or not tokenizer.traits:
            continue
        file = tokenizer.config
        limit = file.mapping().get("model_max_length", file.get("max_len")) if file else None
        limit = limit if isinstance(limit, int | float) else NO_LIMIT
        usable = positions - ((config.integer("pad_token_id") or 0) + 1) * (config.model_type in OFFSET_POSITIONS)
        tables = (checkpoint.tensors or () for checkpoint in repo.checkpoints())
        if limit > usable and any(name.endswith(POSITION_TABLES) for names in tables for name in names):
            stated = f"{limit:,}" if limit < NO_LIMIT else "not set"
            yield Problem(
                f"model_max_length is {stated}, but the model fails on more than {usable:,} tokens",
                at=file.at("model_max_length") if file else tokenizer.part.config_path,
                help=f"set model_max_length to {usable}",
                severity=None if limit < NO_LIMIT else Severity.INFO,
            )

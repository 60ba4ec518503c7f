"""Between messages and tokens, by the model's own chat template."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal

from verl_agentic.episode import Call, Message, Segment, Turn
from verl_agentic.errors import InputError
from verl_agentic.rollout.chat_history import render_history
from verl_agentic.rollout.chat_template import PLACEHOLDER, ChatTemplate
from verl_agentic.rollout.special_tokens import DEFUSED, defuse
from verl_agentic.vision.images import images_in
from verl_agentic.vision.tokens import CANNOT_SEE, Images, Vision


class Chat:
    vision: Vision | None = None
    """How the model takes images, if it can."""

    def __init__(self, tokenizer: Any, end_ids: Sequence[int] = (), options: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise InputError("the model has no chat template: set actor_rollout_ref.model.custom_chat_template")
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError("the model needs a fast tokenizer: save one as tokenizer.json in its folder")
        self.tokenizer = tokenizer
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        given = [token for token in (tokenizer.eos_token_id, *end_ids) if token is not None]
        self._template = ChatTemplate(tokenizer, [self.decode([token]) for token in given], options or {})
        self.reasoning = self._template.reasoning
        self._closing = self._template.closing
        known = [*given[:1], *map(self._backend.token_to_id, self._template.ends), *given]
        self.end_ids = tuple(dict.fromkeys(token for token in known if token is not None))
        if not self.end_ids:
            raise InputError("the model has no end token: neither its tokenizer nor its chat template names one")
        self._end = self.decode(self.end_ids[:1])
        self._encode_head = lru_cache(64)(self._encode)

    @classmethod
    def load(
        cls, path: str, template: str | None = None, options: Mapping[str, Any] | None = None, trust_code: bool = False
    ) -> "Chat":
        from transformers import AutoTokenizer, GenerationConfig

        tokenizer = AutoTokenizer.from_pretrained(path, trust_remote_code=trust_code)
        tokenizer.chat_template = template or tokenizer.chat_template
        try:
            end_ids = GenerationConfig.from_pretrained(path).eos_token_id
        except OSError:
            end_ids = None
        return cls(tokenizer, [end_ids] if isinstance(end_ids, int) else end_ids or [], options)

    @property
    def vocab_size(self) -> int:
        return self._backend.get_vocab_size()

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(ids, skip_special_tokens=False)

    def encode(self, text: str) -> list[int]:
        """Tokens for text that continues other tokens. A special token's text stays plain text."""
        return self.encode_rendered(defuse(text, self._template.special), continues=True)

    def encode_turn(self, text: str) -> list[int]:
        """The same for text that the model is to have written, in which the markers of calls and reasoning count."""
        return self.encode_rendered(defuse(text, self._template.foreign), continues=True)

    def end_id(self, after_calls: bool) -> int:
        """The token with which the template has the model end a turn, with calls in its own syntax or without."""
        end = (after_calls and self._template.call_end) or self._template.answer_end
        return token if (token := self._backend.token_to_id(end)) in self.end_ids else self.end_ids[0]

    def closes(self, turn: Turn) -> bool:
        """Whether the model ended its message in this turn, with an end token."""
        return bool(turn.action) and turn.action[-1].ids[-1] in self.end_ids

    def render(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]] = ()) -> str:
        """The template's text for the messages, up to where the model writes."""
        self.images(images_in(messages))  # A template for text would print them.
        return render_history(self._template, messages, tools)

    def render_reply(self, messages: Sequence[Message], turn: Turn) -> str:
        """What follows the model's turn, through these messages, up to where it writes again."""
        self.images(images_in(messages))
        end = self.decode(turn.action[-1].ids[-1:]) if self.closes(turn) else ""
        return self._template.render_reply(messages, end, turn.speech)

    def reply_frame(self, messages: Sequence[Message], turn: Turn) -> list[str]:
        """The pieces of `render_reply` that lie around the messages' contents."""
        blanks = [{**message, "content": PLACEHOLDER} for message in messages]
        return self.render_reply(blanks, turn).replace(DEFUSED, "").split(PLACEHOLDER)

    def render_turn(self, content: str, reasoning: str = "", calls: Sequence[Call] = ()) -> str:
        """What the model would write after a prompt for this message, without its end token."""
        return self._template.render_turn(content, reasoning, calls)

    def render_call(self, call: Call) -> str:
        """What the model would say to make this call, in its template's own syntax."""
        return self._template.render_call(call)

    def encode_rendered(self, text: str, continues: bool = False) -> list[int]:
        """Tokens for a template's text, whose special tokens count unless they were defused.

        `continues` says that the text follows other tokens, rather than starting a prompt.
        """
        # SentencePiece tokenizers add a space at the start of a text, but not after a special token. So each piece
        # that continues another is encoded after the end token, which is then dropped.
        first, *rest = text.split(DEFUSED)
        ids = self._encode(self._end + first)[1:] if continues else self._encode_prompt(first)
        for piece in rest:
            ids += self._encode(self._end + piece)[1:]
        return ids

    def segment(self, kind: Literal["prompt", "observation"], rendered: str, messages: Sequence[Message]) -> Segment:
        """The tokens for what the template made of these messages, with all those of their images."""
        ids = self.encode_rendered(rendered, continues=kind == "observation")
        if images := self.images(images_in(messages)):
            return Segment(kind, images.vision.expand(ids, images.urls), images=images.urls)
        return Segment(kind, ids)

    def images(self, urls: Sequence[str]) -> Images | None:
        if urls and not self.vision:
            raise InputError(f"the model was to be shown an image, but {CANNOT_SEE}")
        return Images(self.vision, tuple(urls)) if urls and self.vision else None

    def spells(self, ids: Sequence[int], rendered: str, images: Sequence[str] = ()) -> bool:
        """Whether these tokens, which stand for these images too, decode to what `render` gave."""
        shown = self.images(images)
        return self.decode(shown.collapsed(ids) if shown else ids) == rendered.replace(DEFUSED, "")

    def _encode_prompt(self, text: str) -> list[int]:
        """Caches the first message, which describes the tools and is the same for all tasks.

        The text can be cut there, as no token spans the special one that closes a message.
        """
        if not self._closing or (end := text.find(self._closing)) < 0:
            return self._encode(text)
        return self._encode_head(text[: end + len(self._closing)]) + self._encode(text[end:])[1:]

    def _encode(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

"""Shows the model the images of tools' results, and keeps only a conversation's latest."""

from collections.abc import Sequence

from verl_agentic.episode import Message, Result
from verl_agentic.vision.images import MARK, as_image, images_in, with_images


def reply_with_images(reply: str | list[Message], results: Sequence[Result]) -> str | list[Message]:
    """Each result's images follow its message. Text within the model's message becomes a new one, to hold them."""
    if not any(result.images for result in results):
        return reply
    messages = [{"role": "user", "content": reply.strip()}] if isinstance(reply, str) else reply
    if len(messages) == len(results):
        return [with_images(message, result.images) for message, result in zip(messages, results, strict=True)]
    return [*messages[:-1], with_images(messages[-1], [image for result in results for image in result.images])]


def checked(messages: Sequence[Message]) -> list[Message]:
    """The messages with their images as `data:` URLs, in whatever form `as_image` takes they were given."""
    return [own | {"images": list(map(as_image, own["images"]))} if own.get("images") else own for own in messages]


def last_images(messages: Sequence[Message], count: int, placeholder: str = "[an earlier image]") -> list[Message]:
    """The messages with a text in place of each image but the last `count`."""
    surplus, kept = len(images_in(messages)) - count, []
    for message in messages:
        if (dropped := min(surplus, len(message.get("images") or ()))) > 0:
            text = message["content"] + MARK * (len(message["images"]) - message["content"].count(MARK))
            message = message | {
                "content": text.replace(MARK, placeholder, dropped),
                "images": message["images"][dropped:],
            }
            surplus -= dropped
        kept.append(message)
    return kept

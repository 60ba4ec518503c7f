"""Rules as users write them, for the guards that load them from a file."""


def is_known(ledger, arguments):
    return bool(ledger[f"said.{arguments['text']}"])


def contract(history, turn):
    return len(turn.text) % 3 > 0


def fallback(history):
    return "5"


def too_long(episode, task):
    return "minor" if episode.action_tokens % 2 else None

// One episode, turn by turn.

import { byId, count, el, fill, mean, number, signed } from "dom";
import { pictures } from "images";

const CREDIT = "The mean advantage of the tokens that are trained";

export function showEpisodeBar({ episode, scale }) {
  fill(byId("episode-name"), `Episode ${episode.id}`);
  fill(byId("scale"), legend(episode, scale));
}

let sources = []; // The images of the tree that is shown.

export function showEpisode({ tree, episode, scale }, { chooseEpisode }) {
  sources = tree.images;
  let position = 0;
  const turns = episode.turns.map((turn, index) => {
    const start = position;
    position += turn.sampled.length + turn.observed;
    const said = turn.userTurns.map((place) => el("div.user", null, message(turn.reply[place])));
    return [turn.context && context(turn, index), turnCard(turn, index, start, episode, scale, chooseEpisode), said];
  });
  const sharesAll = episode.parent != null && episode.parent.tokens >= position;
  fill(
    byId("episode"),
    outcome(episode, chooseEpisode),
    turns,
    sharesAll && el("p", null, forkMark(episode)),
    episode.diff != null && diff(episode.diff),
  );
}

const forkMark = ({ parent }) =>
  el("i.fork-mark", { title: `Forked from ${parent.id} after ${count(parent.tokens, "token")}` });

const fact = (label, value, attributes) =>
  el("span.fact", attributes, el("span", null, label), " ", el("b", null, value));
const facts = (values, show) => Object.entries(values).map(([name, value]) => fact(name, show(value)));

function legend(episode, { key, limit, known, tint }) {
  if (!key) return null;
  if (episode.turns.some((turn) => !turn.tokens)) return "the run folder has no tokenizer.json";
  if (!known) return "no advantages: this tree wasn't trained";
  if (!limit) return `every ${key} is 0`;
  const least = key === "entropy" ? 0 : -limit;
  const ramp = el("i.ramp", {
    "--from": least < 0 ? `${tint(least)}, transparent` : "transparent",
    "--to": tint(limit),
  });
  return [key === "entropy" && `${episode.entropyName}  `, number(least), ramp, number(limit)];
}

function outcome(episode, chooseEpisode) {
  const { parent } = episode;
  const notes = [
    !episode.trained && "not trained",
    !episode.counted && "outside the statistics",
    episode.replayed && "not sampled in this step",
  ];
  return el(
    "div.outcome",
    null,
    el("span.total", null, "Reward ", el("b", null, number(episode.reward))),
    facts(episode.parts, number),
    fact("stop", episode.stop, { "data-stop": episode.stop }),
    episode.answer != null && fact("answer", episode.answer, { title: episode.answer }),
    parent && fact("fork of", el("button.link", { onclick: () => chooseEpisode(parent) }, parent.id)),
    Object.entries(episode.labels).map(([name, value]) => fact(name, value, { title: value })),
    notes.filter(Boolean).map((note) => el("span.fact", null, note)),
  );
}

const message = ({ role, text, images }) =>
  el("div.message", null, el("span.role", null, role), el("pre", null, text, pictures({ images }, sources)));

/** The last message is what the model answers. The rest, the same in most episodes, is folded away. */
function context({ context: messages, hinted }, turnIndex) {
  const earlier = messages.slice(0, -1);
  const summary = `${turnIndex ? "A new context, with " : ""}${count(earlier.length, "earlier message")}`;
  return el(
    "div.context",
    null,
    earlier.length > 0 && el("details", null, el("summary", null, summary), earlier.map(message)),
    messages.slice(-1).map(message),
    hinted && el("p.note", null, "Sampled with this prompt, but trained after another, such as one without a hint."),
  );
}

function turnCard(turn, index, start, episode, scale, chooseEpisode) {
  const credit = mean(turn.advantage);
  const forkAt = episode.parent ? episode.parent.tokens - start : -1; // In this turn's tokens.
  const isInherited = forkAt >= turn.sampled.length;
  const forksInAction = forkAt >= 0 && !isInherited;
  const forksInReply = isInherited && forkAt < turn.sampled.length + turn.observed;
  // Without a tokenizer, where a token lies in the text is unknown.
  const isUnplaced = forksInAction && forkAt > 0 && !turn.tokens;
  const plainText = [forksInAction && !isUnplaced && forkMark(episode), turn.text];
  return el(
    "article.turn",
    null,
    el(
      "div.head",
      null,
      el("h3", null, `Turn ${index + 1}`),
      el("span.role", null, turn.role),
      isInherited && el("span.note", null, `shared with ${episode.parent.id}`),
      el("span.gap"),
      turn.state != null && fact("state", turn.state, { title: turn.state }),
      facts(turn.signals, number),
      turn.reward !== 0 && fact("reward", signed(turn.reward)),
      credit != null && fact("credit", signed(credit), { "data-sign": Math.sign(credit), title: CREDIT }),
      el("span.note", null, count(turn.sampled.length, "token")),
    ),
    turn.note !== "" && message({ role: "note", text: turn.note }),
    isUnplaced && el("p.note", null, forkMark(episode), `after ${count(forkAt, "token")} of this turn`),
    el("pre.action", null, turn.tokens ? tokenSpans(turn, start, episode, scale) : plainText),
    forksInReply && el("p", null, forkMark(episode)),
    turn.decisions.map((each) => decision(each, chooseEpisode)),
    turn.marked && pictures(turn.marked, sources),
    turn.calls.map(call),
    turn.calls.length > 0 && turn.reply.map((each) => pictures(each, sources)),
    turn.calls.length ? fullReply(turn) : turn.reply.filter((_, place) => !turn.userTurns.includes(place)).map(message),
  );
}

function decision({ guard, verdict, call: name, reason, details, sample }, chooseEpisode) {
  return el(
    "div.decision",
    { "data-verdict": verdict },
    el(
      "div.head",
      null,
      el("b", null, verdict),
      el("span", null, name ?? "the turn"),
      el("span.note", null, `by ${guard}`),
      sample && el("button.link", { onclick: () => chooseEpisode({ id: sample }) }, `rejected sample ${sample}`),
    ),
    reason && el("pre", null, reason),
    details && el("details", null, el("summary", null, "Details"), el("pre", null, details)),
  );
}

/** A workspace's changes, as a unified diff. */
function diff(text) {
  const lines = text ? text.split(/(?<=\n)/) : [];
  // A removed line may start with "-- " too, so a file's two names count only before a hunk.
  const namesFile = (at) => ["--- ", "+++ ", "@@"].every((start, next) => lines[at + next]?.startsWith(start));
  const kinds = lines.map((line, at) =>
    namesFile(at) || namesFile(at - 1) ? "file" : { "+": "added", "-": "removed", "@": "hunk" }[line[0]],
  );
  const [added, removed] = ["added", "removed"].map((kind) => kinds.filter((each) => each === kind).length);
  return el(
    "details.diff",
    { open: "" },
    el("summary", null, text ? `Changes to the workspace: +${added} -${removed}` : "No change to the workspace"),
    el("pre", null, lines.map((line, at) => el("span", { "data-line": kinds[at] }, line))),
  );
}

function tokenSpans(turn, start, episode, scale) {
  // A character that takes several tokens is shown once, with the last one's numbers.
  return turn.tokens.map((text, index) => {
    const isMasked = !episode.trained || start + index < episode.trainFrom;
    const lines = turn.sampled[index]
      ? [
          `p ${number(turn.logprob[index] == null ? null : Math.exp(turn.logprob[index]))}`,
          `${episode.entropyName} ${number(turn.entropy[index])}`,
          turn.advantage[index] != null && `advantage ${signed(turn.advantage[index])}`,
          isMasked && "not trained in this episode",
        ]
      : ["forced, not sampled"];
    const tint = scale.tint(turn[scale.key]?.[index]);
    return [
      start + index === episode.parent?.tokens && forkMark(episode),
      text &&
        el(
          turn.sampled[index] ? "span" : "span.forced",
          { "--tint": tint, title: lines.filter(Boolean).join("\n") },
          text,
        ),
    ];
  });
}

function call({ name, arguments: given, result }) {
  const notes = [result?.status !== "ok" && (result?.status ?? "not run"), result?.truncated && "cut short"];
  return el(
    "div.call",
    { "data-status": result?.status },
    el(
      "div.head",
      null,
      el("b", null, name),
      el("code", { title: given }, given),
      notes.filter(Boolean).map((note) => el("span.status", null, note)),
    ),
    result && el("pre", null, result.text),
  );
}

/** An agent or a tool manager may show the model more than the results, or less. */
function fullReply(turn) {
  return (
    turn.reply.length > 0 &&
    el("details.reply", null, el("summary", null, "As the model was told"), turn.reply.map(message))
  );
}

// From the state to the screen, and keeping up with live runs.

import { restoreTheme, tokenScale } from "colours";
import { connectControls, showControls } from "controls";
import { showCurves } from "curves";
import { isExported, loadPart, loadRuns, loadTasks } from "data";
import { byId, el, fill } from "dom";
import { showEpisode } from "episode";
import { filterTasks, isFiltering } from "filters";
import { showRuns } from "runs";
import { go, goToStep, state, watchState } from "state";
import { showTasks } from "tasks";
import { arrange, showTree } from "tree";

const POLL_MILLISECONDS = 1500;

/** What the state comes to, given what the runs hold. */
const view = { runs: [] };
let renders = 0; // A render that finds this changed has been overtaken by a later one, and stops.
let shown = {}; // What the tree and the episode were last drawn from.

// Choosing something pins the step, so that a live run doesn't take it away.
const actions = {
  chooseTask: (task) => task && go({ step: view.step, task: task.index, episode: "" }),
  chooseEpisode: (episode) => episode && go({ step: view.step, task: view.task.index, episode: episode.id }),
  seek: (direction) => seek(direction).catch(showProblem),
};

async function render() {
  if (!view.runs.length) return;
  const mine = ++renders;
  const place = findPlace();
  Object.assign(view, place);
  showControls(view);
  showRuns(view.runs, view.run);
  showCurves(view.runs, place);
  if (place.step == null) return showNothing("This run has no episodes here yet.", { tasks: [], matching: [] });

  // A large step comes in pages, and the first that has the wanted task is shown at once.
  for await (const { tasks, more } of loadTasks(place, state.text !== "")) {
    if (mine !== renders) return;
    const matching = filterTasks(tasks);
    const wanted = matching.find((task) => String(task.index) === state.task);
    const mayStillCome = more && Number(state.task) >= tasks.length;
    const task = wanted ?? (mayStillCome ? null : matching[0]);
    if (!task) {
      const reason = tasks.length ? "No episode of this step passes the filters." : "This step's trees were not saved.";
      showNothing(more ? "Loading…" : reason, { tasks, more, matching });
      continue;
    }
    const tree = await loadPart(place, "trees", task.index);
    if (mine !== renders) return;
    const rows = arrange(tree.episodes);
    const row = rows.find((row) => row.episode.id === state.episode) ?? rows.find((row) => task.passes[row.index]);
    Object.assign(view, { tasks, more, matching, task, tree, rows, episode: row.episode, scale: tokenScale(tree) });
    showChosen();
  }
}

/** The run, split and step nearest to those that the state asks for. */
function findPlace() {
  const run = view.runs.find((run) => run.name === state.run) ?? view.runs[0];
  const splits = [state.split === "eval" ? "eval" : "train", "train", "eval"];
  const split = splits.find((split) => run.episodes[split].length) ?? "train";
  const steps = run.episodes[split];
  const distance = (step) => Math.abs(step - Number(state.step));
  const nearest = steps.reduce((best, step) => (distance(step) < distance(best) ? step : best), steps.at(-1));
  return { run, split, steps, step: state.step === "" ? steps.at(-1) : nearest };
}

function showChosen() {
  const task = [view.run.name, view.split, view.step, view.task.index].join();
  const now = { task, episode: `${task} ${view.episode.id}`, look: JSON.stringify([state, view.episode.turns]) };
  showTasks(view, actions);
  // Left as they are while only the list or the curves grow, so that what the reader has unfolded or selected stays.
  if (now.episode !== shown.episode || now.look !== shown.look) {
    showTree(view, actions);
    showEpisode(view, actions);
  }
  if (now.task !== shown.task) reveal("tasks");
  if (now.episode !== shown.episode) {
    reveal("tree");
    byId("episode").scrollTop = 0;
  }
  shown = now;
}

const reveal = (id) => byId(id).querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });

function showNothing(reason, list) {
  Object.assign(view, { more: false, task: null, rows: null, episode: null }, list);
  shown = {};
  showTasks(view, actions);
  fill(byId("tree"), el("p.empty", null, reason));
  for (const id of ["episode", "episode-name", "scale"]) fill(byId(id));
}

/** Goes to the nearest step in this direction in which an episode passes the filters. */
async function seek(direction) {
  const { run, split, steps } = view;
  const mine = renders;
  for (let at = steps.indexOf(view.step) + direction; at in steps; at += direction) {
    fill(byId("matches").firstChild, `Looking in step ${steps[at]}…`);
    for await (const { tasks } of loadTasks({ run, split, step: steps[at] }, state.text !== "")) {
      if (mine !== renders) return;
      if (filterTasks(tasks).length) return goToStep(steps[at], {}, { jump: true });
    }
  }
  if (isFiltering()) fill(byId("matches").firstChild, `No ${direction > 0 ? "later" : "earlier"} step has a match`);
}

function showProblem(error) {
  fill(byId("problem"), error?.message).hidden = !error;
}

function renderOrExplain() {
  return render().then(
    () => showProblem(null),
    (error) => {
      showNothing("This step could not be read.", { tasks: [], matching: [] });
      showProblem(error);
    },
  );
}

async function refresh(hasFailed = false) {
  try {
    const runs = await loadRuns(view.runs);
    if (hasFailed || runs.length !== view.runs.length || runs.some((run, index) => run !== view.runs[index])) {
      view.runs = runs;
      await renderOrExplain();
    }
    hasFailed = false;
  } catch (error) {
    hasFailed = true;
    showProblem(error);
  }
  if (!isExported) setTimeout(refresh, POLL_MILLISECONDS, hasFailed);
}

restoreTheme();
watchState(renderOrExplain);
connectControls(view, actions);
refresh();

// Changes made from the page, each after a confirmation.

import { newKey, poolPath, read, Refusal, write } from "./api.js";
import { byId, html, setText } from "./dom.js";
import { sentence } from "./format.js";

const UP = ["PUT", "", '{"state": "up"}'];
const CLEAR = ["POST", "/clear"];

// Each has a button's label, the dialog's verb, its effect, and its requests. `tail` follows the id
// in the dialog's question.
const ACTIONS = {
  cancel: {
    on: "workflows",
    label: "Cancel",
    verb: "Cancel workflow",
    effect: "Its open tasks are withdrawn, and the rest never start. It can be retried later.",
    requests: [["DELETE", ""]],
    losesWork: true,
  },
  retry: {
    on: "workflows",
    label: "Retry",
    verb: "Retry workflow",
    effect: "Its failed and cancelled tasks run again. Those that finished are kept.",
    requests: [["POST", "/retry"]],
  },
  drain: {
    on: "machines",
    label: "Drain",
    verb: "Drain machine",
    effect: "It keeps the tasks that it has, and takes no more until it is returned to service.",
    requests: [["PUT", "", '{"state": "draining"}']],
  },
  resume: {
    on: "machines",
    label: "Return to service",
    verb: "Return machine",
    tail: " to service",
    effect: "It takes tasks again.",
    requests: [UP],
  },
  restore: {
    on: "machines",
    label: "Return to service",
    verb: "Return machine",
    tail: " to service",
    effect:
      "It takes tasks again. It is also set aside for its failures, so those and its measured " +
      "speed are forgotten.",
    requests: [CLEAR, UP],
  },
  clear: {
    on: "machines",
    label: "Clear",
    verb: "Clear machine",
    effect: "Its failures and its measured speed are forgotten, as after a repair.",
    requests: [CLEAR],
  },
};

/** A button for a workflow or a machine, as it is shown now. */
export const action = (name, { id, state }) =>
  html(
    "button",
    { "data-action": name, "data-state": state, "data-subject": `${name} ${id}`, value: id },
    ACTIONS[name].label,
  );

/** The user agreed to what the dialog said, which may no longer be what would happen. */
async function checkUnchanged({ path, on, id, state }) {
  const { body } = await read(path, on === "workflows" ? { limit: 1 } : {});
  if (body.state === state) return;
  throw new Refusal(409, `Nothing was done: ${id} was ${state}, and is ${body.state} now`);
}

async function perform(asked) {
  if (!asked.wasSent) await checkUnchanged(asked);
  asked.wasSent = true;
  for (const [step, [method, tail, body]] of asked.requests.entries()) {
    await write(method, asked.path + tail, { body, key: `${asked.key}-${step}` });
  }
}

/** `done` is told the workflow to show, if one was changed while the user waited for it. */
export function onAction(currentPool, done) {
  const [dialog, yes, no] = ["confirm", "confirm-yes", "confirm-no"].map(byId);
  let shown = null;

  function display(asked) {
    const { verb, id, tail, effect, losesWork, error, isBusy, isOver } = (shown = asked);
    setText(byId("confirm-title"), `${verb} ${id}${tail ?? ""}?`);
    setText(byId("confirm-text"), effect);
    setText(byId("confirm-error"), error ?? "");
    setText(yes, isBusy ? "Working…" : verb);
    setText(no, isBusy || isOver ? "Close" : "Go back");
    yes.classList.toggle("danger", !!losesWork);
    yes.ariaDisabled = `${!!isBusy}`;
    if (!dialog.open) dialog.showModal();
    if (isOver) no.focus();
    yes.hidden = !!isOver;
  }

  addEventListener("click", ({ target }) => {
    const { action: name, state } = target.dataset;
    if (!name) return;
    const [{ on }, id, pool] = [ACTIONS[name], target.value, currentPool()];
    const path = `${poolPath(pool)}/${on}/${encodeURIComponent(id)}`;
    display({ ...ACTIONS[name], id, state, path, key: newKey() });
  });
  no.addEventListener("click", () => dialog.close());
  yes.addEventListener("click", async () => {
    const asked = shown;
    if (asked.isBusy) return;
    display(Object.assign(asked, { isBusy: true, error: null }));
    try {
      await perform(asked);
      const isAwaited = dialog.open && shown === asked;
      if (isAwaited) dialog.close();
      done(isAwaited && asked.on === "workflows" ? asked.id : null);
    } catch ({ message, isUncertain }) {
      done(null);
      if (dialog.open && shown !== asked) {
        await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
      }
      const effect = asked.wasSent
        ? " It may have been done. It is safe to try again."
        : " Nothing was done.";
      const error = `${sentence(message)}.${isUncertain ? effect : ""}`;
      display(Object.assign(asked, { isBusy: false, error, isOver: !isUncertain }));
    }
  });
}

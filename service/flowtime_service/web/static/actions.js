// Changes made from the page, each after a confirmation.

import { newKey, poolPath, write } from "./api.js";
import { byId, setText } from "./dom.js";
import { sentence } from "./format.js";

const ACTIONS = {
  cancel: {
    verb: "Cancel workflow",
    effect: "Its open tasks are withdrawn, and the rest never start. It can be retried later.",
    request: (id) => ["DELETE", `workflows/${id}`],
  },
  retry: {
    verb: "Retry workflow",
    effect: "Its failed and cancelled tasks run again. Those that finished are kept.",
    request: (id) => ["POST", `workflows/${id}/retry`],
  },
  drain: {
    verb: "Drain machine",
    effect: "It keeps the tasks that it has, and takes no more until it is returned to service.",
    request: (id) => ["PUT", `machines/${id}`, '{"state": "draining"}'],
  },
  resume: {
    verb: "Return machine",
    effect: "It takes tasks again.",
    request: (id) => ["PUT", `machines/${id}`, '{"state": "up"}'],
  },
  clear: {
    verb: "Clear machine",
    effect: "Its failures and its measured speed are forgotten, as after a repair.",
    request: (id) => ["POST", `machines/${id}/clear`],
  },
};

/** `done` is told the workflow that was changed, if any. */
export function onAction(currentPool, done) {
  const dialog = byId("confirm");
  let asked = null;
  addEventListener("click", ({ target }) => {
    const { action: name } = target.dataset;
    if (!name) return;
    const { verb, effect, request } = ACTIONS[name];
    asked = { pool: currentPool(), id: target.value, request, key: newKey() };
    setText(byId("confirm-title"), `${verb} ${asked.id}?`);
    setText(byId("confirm-text"), effect);
    setText(byId("confirm-error"), "");
    setText(byId("confirm-yes"), verb);
    dialog.showModal();
  });
  byId("confirm-no").addEventListener("click", () => dialog.close());
  byId("confirm-yes").addEventListener("click", async () => {
    const { pool, id, request, key } = asked;
    const [method, path, body] = request(encodeURIComponent(id));
    try {
      await write(method, `${poolPath(pool)}/${path}`, { body, key });
      dialog.close();
      done(path.startsWith("workflows") ? id : null);
    } catch (error) {
      setText(byId("confirm-error"), `${sentence(error.message)}.`);
    }
  });
}

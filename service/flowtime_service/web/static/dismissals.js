// The failures that were dismissed in this browser. The service leaves them out of "Needs attention".

const MOST_KEPT = { dismissed: 200, dismissed_from: 10 }; // they travel in each poll's address

const placeOf = (pool) => `flowtime-dismissed ${location.pathname} ${pool}`;

const stored = (pool) => JSON.parse(localStorage.getItem(placeOf(pool)) ?? "{}");

/** As a query. */
export const dismissals = (pool) =>
  Object.fromEntries(Object.entries(stored(pool)).map(([name, marks]) => [name, marks.join(" ")]));

/** A button's `data-dismiss` is the list that its marks join. */
export function onDismiss(currentPool, done) {
  addEventListener("click", ({ target }) => {
    const list = target.dataset.dismiss;
    if (!list) return;
    const all = stored(currentPool());
    all[list] = [...target.value.split(" "), ...(all[list] ?? [])].slice(0, MOST_KEPT[list]);
    localStorage.setItem(placeOf(currentPool()), JSON.stringify(all));
    done();
  });
}

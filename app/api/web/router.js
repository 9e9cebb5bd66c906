// The URL is all the state of a view, so any view can be shared and the browser's history works.
// A parameter with a dot, such as `ports.sort`, changes only how loaded data is drawn, and does not reopen the view.

let onChange = () => {};
let known = {};

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** `subject` is the same for two addresses that show the same data. */
export function currentRoute() {
  if (known.url !== location.href) {
    const given = [...new URLSearchParams(location.search)].filter(([, value]) => value !== "");
    // Older links name the range in other words.
    const parameters = Object.fromEntries(given.map(([name, value]) => [name === "range" ? "since" : name === "at" ? "until" : name, value]));
    const view = location.pathname.split("/").pop();
    const subject = `${view} ${Object.entries(parameters).filter(([name]) => !name.includes(".")).sort()}`;
    known = { url: location.href, view, parameters, subject };
  }
  return known;
}

export function pick(parameters, names) {
  return Object.fromEntries(names.filter((name) => name in parameters).map((name) => [name, parameters[name]]));
}

/** It keeps the time range. Relative, so that the console also works under a proxy's prefix. The overview's name is empty. */
export function href(view, parameters = {}) {
  const { since, until } = currentRoute().parameters;
  return `./${view}${queryString({ ...parameters, ...("since" in parameters ? {} : { since, until }) })}`;
}

/** This view, with some parameters changed. */
export function here(changes) {
  const { view, parameters } = currentRoute();
  return `./${view}${queryString({ ...parameters, ...changes })}`;
}

/** The same for another question, whose lists begin at their first pages. */
export function afresh(changes) {
  const places = Object.keys(currentRoute().parameters).filter((name) => /cursor$|\.page$/.test(name));
  return here({ ...Object.fromEntries(places.map((name) => [name, null])), ...changes });
}

export function navigate(url, { replace = false } = {}) {
  if (new URL(url, location.href).href !== location.href) history[replace ? "replaceState" : "pushState"](null, "", url);
  onChange();
}

export function startRouter(callback) {
  onChange = callback;
  addEventListener("popstate", () => onChange());
  document.addEventListener("click", (click) => {
    const target = click.target.closest("a[href]")?.getAttribute("href");
    if (!target || click.button || click.ctrlKey || click.metaKey || click.shiftKey || click.altKey) return;
    click.preventDefault();
    navigate(target);
  });
}

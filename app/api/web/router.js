// The URL is all the state of a view, so any view can be shared and the browser's history works.

let onChange = () => {};

export function queryString(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Relative, so that the console also works under a proxy's prefix. The overview's name is empty. */
export const href = (view, parameters = {}) => `./${view}${queryString(parameters)}`;

export function currentRoute() {
  const parameters = [...new URLSearchParams(location.search)].filter(([, value]) => value !== "");
  return { view: location.pathname.split("/").pop(), parameters: Object.fromEntries(parameters) };
}

export function pick(parameters, names) {
  return Object.fromEntries(names.filter((name) => name in parameters).map((name) => [name, parameters[name]]));
}

export function navigate(url) {
  if (new URL(url, location.href).href !== location.href) history.pushState(null, "", url);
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

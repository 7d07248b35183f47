// Light or dark: the system's choice, until the user makes another.

const KEY = "shepherd-theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(KEY) ?? "system";

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const opposite = system === "dark" ? "light" : "dark";
  root.dataset.theme = root.dataset.theme === opposite ? "system" : opposite;
  localStorage.setItem(KEY, root.dataset.theme);
}

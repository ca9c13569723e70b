// Light or dark: the system's choice until the user makes one.
const KEY = "turnkeeper-theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(KEY) ?? "";
}

export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(KEY) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, next);
  applyTheme();
}

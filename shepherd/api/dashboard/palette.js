// A colour for each version. It keeps its colour on every page, and after a reload of this tab.

const HUES = [255, 165, 65, 305, 355, 205, 115, 35, 280, 140, 330, 90];
const KEY = "shepherd-colours";
const seen = JSON.parse(sessionStorage.getItem(KEY) ?? "[]");

export function hue(index) {
  const lap = Math.floor(index / HUES.length);
  return { "--hue": HUES[index % HUES.length] + 11 * lap };
}

/** The style that gives an element with the class `tinted` this version's colour. */
export function tint(version) {
  if (!seen.includes(version)) {
    seen.push(version);
    sessionStorage.setItem(KEY, JSON.stringify(seen.slice(-200)));
  }
  return hue(seen.indexOf(version));
}

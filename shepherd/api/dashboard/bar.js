// The bar at the top of every page.

import { h, show } from "./dom.js";
import { icon } from "./icons.js";
import { may, me } from "./session.js";
import { openShortcuts } from "./shortcuts.js";
import { openSubmit } from "./submit.js";
import { toggleTheme } from "./theme.js";
import { button, iconButton } from "./widgets.js";

export function showBar(section, signOut) {
  const link = (title) => {
    const name = title.toLowerCase();
    return h("a", { href: `#/${name}`, key: name, "aria-current": name === section && "page" }, icon(name), title);
  };
  const sections = [...(may.read() ? ["Overview", "Jobs", "Groups", "Models", "Sheep"] : ["Jobs", "Groups"]), "Usage", ...(may.submit() ? ["Chat"] : [])];
  show(
    document.getElementById("bar"),
    h("a.brand", { href: "#/" }, h("img", { src: "dashboard/logo.svg", alt: "" }), "Shepherd"),
    me.role && h("nav", { "aria-label": "Sections" }, sections.map(link)),
    h("div.actions",
      me.role && h("span.whoami.wide", { title: `Shepherd ${me.version}` },
        me.node, me.name && ` · ${me.name} (${me.role})`),
      me.role && h("span.wide", iconButton("Keyboard shortcuts", "keys", openShortcuts)),
      iconButton("Switch between light and dark", "theme", toggleTheme),
      me.role && me.name && iconButton("Sign out", "leave", signOut),
      may.submit() && button("Submit job", () => openSubmit(), { kind: "primary", symbol: "plus" })),
  );
}

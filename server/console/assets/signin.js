import { boxOf, h } from "./dom.js";
import { code, problem } from "./parts.js";
import { go } from "./route.js";
import { keepToken } from "./token.js";

/** @param {unknown} refusal of the token that was tried, if one was */
export function signIn(refusal) {
  const box = h("input", {
    id: "token",
    type: "password",
    required: true,
    autofocus: true,
    autocomplete: "off",
    pattern: "[ -~]+",
    placeholder: "scd_…",
  });
  const remember = h("input", { id: "remember", type: "checkbox" });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    keepToken(boxOf("token").value, boxOf("remember").checked);
    go(location.hash);
  };
  return h(
    "form",
    { class: "card signin", onsubmit },
    h("h1", {}, "Sign in"),
    h("p", { class: "faint" }, "This server needs a token. Its operator makes one with ", code("scd token"), "."),
    h("label", { for: "token" }, "Token"),
    box,
    h("label", { class: "row" }, remember, "Remember it in this browser"),
    Boolean(refusal) && problem(refusal),
    h("button", { class: "primary" }, "Sign in"),
  );
}

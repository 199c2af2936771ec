// The visitor's token. It is kept for one tab or for the whole browser, and signing out reaches every tab.

const name = `scd token ${location.pathname}`;
const tabs = new BroadcastChannel(name);

export const token = () => sessionStorage.getItem(name) ?? localStorage.getItem(name);

function forgetToken() {
  sessionStorage.removeItem(name);
  localStorage.removeItem(name);
}

/** Takes a token as it is pasted, perhaps with the rest of its header. @param {string} pasted @param {boolean} everywhere */
export function keepToken(pasted, everywhere) {
  forgetToken();
  const text = pasted.replace(/^[\s"']*(authorization:\s*)?(bearer\s+)?|[\s"']*$/gi, "");
  (everywhere ? localStorage : sessionStorage).setItem(name, text);
}

/** It sends on a channel of its own, so that this tab hears of it as the others do. */
export const signOut = () => new BroadcastChannel(name).postMessage("signed out");

/** @param {() => void} then is called when any tab has signed out */
export function followSignOuts(then) {
  tabs.onmessage = () => {
    forgetToken();
    then();
  };
}

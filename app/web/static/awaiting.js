import { refreshWhile } from "./live.js";

refreshWhile(1.5, () => document.getElementById("awaiting"));

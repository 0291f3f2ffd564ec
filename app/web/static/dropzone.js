// Lets the upload form take dropped files and folders, and shows what was picked. The server chooses among them.
// A file that matches none of its patterns is sent empty, so that an error message can still list it.

const MAX_SENT_NAMES = 200;
const MAX_LISTED_FILES = 6;
const MAX_ENTRIES = 20_000;

const zone = document.querySelector(".dropzone");
const input = zone.querySelector("input");
const form = input.form;
const [list, messageElement, clear] = [".picked ul", ".picked p", ".clear"].map((part) => form.querySelector(part));
const layout = JSON.parse(zone.dataset.layout);
const is = Object.fromEntries(
  Object.entries(layout.patterns).map(([kind, pattern]) => [kind, RegExp.prototype.test.bind(RegExp(pattern, "i"))]),
);
let picked = new Map(); // path to File

function formatSize(bytes) {
  return bytes < 2 ** 20 ? `${Math.ceil(bytes / 1024)} KB` : `${(bytes / 2 ** 20).toFixed(1)} MB`;
}

function createListItem(path) {
  const [item, name, note] = ["li", "span", "span"].map((tag) => document.createElement(tag));
  name.textContent = path;
  Object.assign(note, { className: "note", textContent: formatSize(picked.get(path).size) });
  item.append(name, note);
  return item;
}

function showMessage(text, isError = false) {
  Object.assign(messageElement, { textContent: text, className: isError ? "notice bad" : "note" });
  input.setCustomValidity(isError ? text : "");
}

function updateSelection() {
  const depth = (path) => path.split("/").length;
  const paths = [...picked.keys()].filter((path) => !is.litter(path)).sort((a, b) => depth(a) - depth(b));
  const sources = paths.filter((path) => is.source(path));
  const archives = paths.filter((path) => is.archive(path) && (depth(path) === 1 || !sources.length));
  const needed = new Map([
    ...sources.map((path) => [path, picked.get(path).slice(0, layout.file_kb * 1024 + 1)]),
    ...archives.map((path) => [path, picked.get(path)]),
  ]);
  const sent = new DataTransfer();
  for (const path of new Set([...needed.keys(), ...paths.slice(0, MAX_SENT_NAMES)])) {
    sent.items.add(new File([needed.get(path) ?? ""], path));
  }
  input.files = sent.files;

  list.replaceChildren(...[...needed.keys()].slice(0, MAX_LISTED_FILES).map(createListItem));
  clear.hidden = !picked.size;
  const bytes = [...needed.values()].reduce((sum, blob) => sum + blob.size, 0);
  const [unlisted, others] = [needed.size - MAX_LISTED_FILES, picked.size - needed.size];
  if (bytes > layout.upload_mb * 2 ** 20) {
    showMessage(`That is ${formatSize(bytes)}, over the limit of ${layout.upload_mb} MB. Pick the folder itself, or only the files.`, true);
  } else if (picked.size && !needed.size) {
    showMessage(`Nothing that you picked is named ${layout.files.join(" or ")}.`);
  } else {
    const left = `${others.toLocaleString("en")} other ${others === 1 ? "file is" : "files are"} left out.`;
    showMessage(`${unlisted > 0 ? `And ${unlisted} more. ` : ""}${others ? left : ""}`);
  }
}

/** Single files accumulate, as they are often picked one by one. A folder or archive replaces the selection. */
function addFiles(files) {
  const isFolderOrArchive = ([path]) => path.includes("/") || is.archive(path);
  const keepsSelection = !files.length || ![...picked, ...files].some(isFolderOrArchive);
  const newFiles = new Map();
  for (let [path, file] of files) {
    while (newFiles.has(path)) path = `./${path}`; // files with the same name from two folders: the server must see both
    newFiles.set(path, file);
  }
  picked = new Map([...(keepsSelection ? picked : []), ...newFiles]);
  updateSelection();
}

function addFilesFromInput(picker) {
  addFiles([...picker.files].map((file) => [file.webkitRelativePath || file.name, file]));
}

async function collectFiles(entry, collectedFiles) {
  const path = entry.fullPath.slice(1);
  if (is.litter(path)) return;
  if (collectedFiles.length > MAX_ENTRIES) throw new Error(`it holds over ${MAX_ENTRIES.toLocaleString("en")} files.`);
  if (entry.isFile) {
    collectedFiles.push([path, await new Promise((resolve, reject) => entry.file(resolve, reject))]);
    return;
  }
  const reader = entry.createReader();
  // Each call gives only the next hundred or so.
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length; ) {
    await Promise.all(batch.map((child) => collectFiles(child, collectedFiles)));
  }
}

async function handleDrop(event) {
  // The items are gone after the first await.
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const collectedFiles = [];
  showMessage("Reading…");
  input.setCustomValidity("The folder is still being read.");
  try {
    for (const [entry, file] of dropped) {
      if (entry?.isDirectory) await collectFiles(entry, collectedFiles);
      else collectedFiles.push([file.name, file]);
    }
    addFiles(collectedFiles);
  } catch (error) {
    form.reset();
    showMessage(`That could not be read: ${error.message} Pick only the source files.`, true);
  }
}

// The whole page takes a drop, because a near miss would make the browser open the file instead.
for (const type of ["dragenter", "dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", type === "dragenter" || type === "dragover");
    if (type === "drop") handleDrop(event);
  });
}

const folderPicker = Object.assign(document.createElement("input"), { type: "file", webkitdirectory: true });
folderPicker.addEventListener("change", () => {
  addFilesFromInput(folderPicker);
  folderPicker.value = "";
});
input.addEventListener("change", () => addFilesFromInput(input));
form.addEventListener("reset", () => {
  picked = new Map();
  updateSelection();
  input.focus();
});
for (const [part, picker] of [[".pick-files", input], [".pick-folder", folderPicker]]) {
  Object.assign(zone.querySelector(part), { hidden: false, onclick: () => picker.click() });
}
zone.querySelector(".invitation").textContent = "Drop your files, a folder, a zip or a tar.gz";
zone.classList.add("scripted");
addFilesFromInput(input); // what was picked before this script ran

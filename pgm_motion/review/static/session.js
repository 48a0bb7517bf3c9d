import { askJson } from "./api.js";
import { Clock } from "./clock.js";
import { Points } from "./reels.js";

// All that the page knows. `views` has a class for each kind of result, and `changed` draws the page again.
export class Session {
  constructor(views, changed) {
    Object.assign(this, { views, changed, items: [], view: null, status: {}, waiting: 0, queue: Promise.resolve() });
    this.inferring = null;
  }

  get isBusy() { return Boolean(this.waiting || this.inferring); }

  say(text, isError = false) {
    this.status = { text, isError };
    this.changed();
  }

  // Work waits its turn, so that what is typed just before Save is saved.
  inTurn(work) {
    this.waiting++;
    this.changed();
    this.queue = this.queue.then(work).catch(error => this.say(error.message, true)).then(() => {
      this.waiting--;
      this.changed();
    });
    return this.queue;
  }

  async begin() {
    await this.inTurn(async () => (this.items = await askJson("items")));
    if (this.items.length) await this.open(this.items[0]);
    for (const item of this.items) {
      if (item.doubt === null) await askJson(`${item.id}/doubt`).then(doubt => (item.doubt = doubt), () => {});
      this.changed();
    }
  }

  open(item) {
    this.view?.leave();
    return this.inTurn(async () => {
      this.say(`Opening ${item.name}…`);
      await this.inferring;
      const [about, record, state] = await Promise.all([
        askJson(`${item.id}/about`), askJson(`${item.id}/answers`), askJson(`${item.id}/state`, {}),
      ]);
      Object.assign(this, { item, about, record, clock: new Clock(about, this.changed) });
      this.view = new this.views[item.kind](this);
      this.status = {};
      this.take(state);
    });
  }

  take(state) {
    const before = this.view.state;
    this.item.doubt = state.doubt;
    this.points = new Points(this.item.id, this.about);
    this.view.state = state;
    this.view.update(before);
  }

  // `kind` is answer, edit, remove, undo or redo. It is recorded at once, and what follows from it is shown later.
  change(kind, body = {}, whenRecorded = () => {}) {
    const { item, view } = this;
    return this.inTurn(async () => {
      if (view !== this.view) throw new Error(`Not taken: that was about ${item.name}, which is no longer open.`);
      this.record = await askJson(`${item.id}/${kind}`, body);
      this.status = {};
      whenRecorded();
      this.infer();
    });
  }

  // Changes that come meanwhile are taken together.
  infer() {
    this.isStale = true;
    this.inferring ??= (async () => {
      while (this.isStale) {
        this.isStale = false;
        const { view } = this;
        await askJson(`${this.item.id}/state`, { individual: view.individual })
          .then(state => view === this.view && this.take(state))
          .catch(error => this.say(error.message, true));
      }
      this.inferring = null;
      this.changed();
    })();
    this.changed();
  }

  undo() { return this.record.can_undo && this.change("undo"); }

  redo() { return this.record.can_redo && this.change("redo"); }

  save() {
    this.view.leave();
    return this.inTurn(async () => this.say(`Saved ${(await askJson(`${this.item.id}/save`, {})).join(" and ")}.`));
  }

  // One that fails stops no other. It says where answers changed a trial that has not been looked at since.
  saveAll() {
    return this.inTurn(async () => {
      await this.inferring;
      const trials = this.items.filter(({ kind }) => kind === this.item.kind);
      const lines = [];
      let saved = 0;
      for (const item of trials) {
        this.say(`Saving ${item.name}…`);
        try {
          const { changes, doubt } = await askJson(`${item.id}/state`, {});
          item.doubt = doubt;
          await askJson(`${item.id}/save`, {});
          saved++;
          lines.push(...changes.map(change => `${item.name}: ${change.old} → ${change.new}, frames ${change.start} to ${change.stop - 1}`));
        } catch (error) {
          lines.unshift(`${item.name}: ${error.message}`);
        }
      }
      this.say([`Saved ${saved} of ${trials.length}, each as <trial>.reviewed.`, ...lines].join("\n"), saved < trials.length);
    });
  }
}

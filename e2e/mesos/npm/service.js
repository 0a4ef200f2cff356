// Keeps two instances of a command running, with the library's own handlers.
// Usage: node service.js PORT COMMAND. It prints a line of JSON for each update or error.
const { Scheduler, Mesos } = require("mesos-framework");
const { CommandInfo } = Mesos.getMesos();

const [port, command] = process.argv.slice(2);
const print = (line) => console.log(JSON.stringify(line));
const scheduler = new Scheduler({
  masterUrl: "127.0.0.1",
  port,
  frameworkName: "sérvice",
  user: "nobody", // the library would ask for root
  masterConnectionTimeout: 180,
  logging: { path: ".", fileName: "service.log", level: "none" },
  tasks: {
    web: {
      instances: 2,
      commandInfo: new CommandInfo(null, null, true, command),
      resources: { cpus: 1, mem: 64, disk: 0, ports: 1 },
    },
  },
});
scheduler.on("update", ({ status }) => print({ task: status.task_id.value, state: status.state }));
scheduler.on("error", (error) => print({ error: error.message || error }));
scheduler.on("ready", () => scheduler.subscribe());

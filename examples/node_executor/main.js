// The tools that agent.py declares as remote.

import { appendFile } from "node:fs/promises";
import { serve, ToolError } from "./executor.js";

const object = (properties) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
});

await serve({
  pool: "node",
  tools: {
    format_price: {
      effect: "read",
      schema: object({
        amount: { type: "number" },
        currency: { type: "string" },
        locale: { type: "string" },
      }),
      run({ amount, currency, locale }) {
        try {
          return new Intl.NumberFormat(locale, { style: "currency", currency }).format(amount);
        } catch (error) {
          throw new ToolError(error.message, "Use codes such as EUR and de-DE.");
        }
      },
    },
    add_to_price_list: {
      schema: object({ line: { type: "string" } }),
      async run({ line }) {
        await appendFile(process.env.PRICE_LIST ?? "price-list.txt", `${line}\n`);
        return "Added.";
      },
    },
  },
});

// What a dashboard's JSON must be, by Grafana's published types. The test appends the dashboards to this file.
import type * as grafana from "@grafana/schema";
import type * as bars from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as lines from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
import type * as xy from "@grafana/schema/dist/esm/raw/composable/xychart/panelcfg/x/XYChartPanelCfg_types.gen";

// JSON spells an enum's member by its value.
type AsJson<T> = unknown extends T
  ? unknown
  : T extends string
    ? `${T}`
    : T extends object
      ? { [Key in keyof T]: AsJson<T[Key]> }
      : T;

// The package has no type for Prometheus's own fields.
type Target = grafana.DataQuery & {
  expr: string;
  legendFormat: string;
  format: "table" | "time_series";
  instant: boolean;
  range: boolean;
};

// `grafana.Panel` takes any options at all, so each kind of panel is held to its own.
type Panel<Kind, Options, Custom = never> = Omit<grafana.Panel, "type" | "options" | "fieldConfig" | "targets"> & {
  type: Kind;
  options: Options;
  targets: Target[];
  fieldConfig: Omit<grafana.FieldConfigSource, "defaults"> & {
    defaults: Omit<grafana.FieldConfig, "custom"> & { custom?: Custom };
  };
};

export type Dashboard = AsJson<
  Omit<grafana.Dashboard, "panels"> & {
    panels: (
      | Panel<"bargauge", bars.Options>
      | Panel<"stat", stat.Options>
      | Panel<"table", table.Options, table.FieldConfig>
      | Panel<"timeseries", lines.Options, lines.FieldConfig>
      | Panel<"xychart", xy.Options, xy.FieldConfig>
    )[];
  }
>;

// Grafana's published types, tightened so that they also check each panel's own options.
import type * as schema from "@grafana/schema";
import type * as heatmap from "@grafana/schema/dist/esm/raw/composable/heatmap/panelcfg/x/HeatmapPanelCfg_types.gen";
import type * as nodeGraph from "@grafana/schema/dist/esm/raw/composable/nodegraph/panelcfg/x/NodeGraphPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeSeries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

/** JSON holds an enum's values, which TypeScript does not take for its members. */
type AsJson<T> = T extends string ? `${T}` : T extends object ? { [Key in keyof T]: AsJson<T[Key]> } : T;

type Property<Config, Prefix extends string> = {
  [Key in keyof Config & string]-?: { id: `${Prefix}${Key}`; value: Config[Key] };
}[keyof Config & string];

/** The data source has no published schema. These are the keys that its source code reads. */
interface Query extends schema.DataQuery {
  query: string;
  rawQuery: true;
  resultFormat?: "time_series" | "table";
  alias?: string;
}

interface AnnotationTarget extends Query {
  name: string;
  fromAnnotations: true;
  titleColumn: string;
  textColumn: string;
  tagsColumn: string;
  timeEndColumn?: string;
}

type Standard = Omit<schema.FieldConfig, "custom" | "links"> & { links?: { title: string; url: string }[] };

type Panel<Type, Options, Custom> = Omit<schema.Panel, "type" | "options" | "fieldConfig" | "targets"> & {
  type: Type;
  targets: Query[];
  // Grafana fills in whatever is left out.
  options?: Partial<Options>;
  fieldConfig?: {
    defaults: Standard & { custom?: Partial<Custom> };
    overrides: {
      matcher: schema.MatcherConfig;
      properties: (Property<Standard, ""> | Property<Custom, "custom.">)[];
    }[];
  };
};

export type Dashboard = AsJson<
  Omit<schema.Dashboard, "panels" | "annotations"> & {
    annotations: { list: schema.AnnotationQuery<AnnotationTarget>[] };
    panels: (
      | Panel<"heatmap", heatmap.Options, heatmap.FieldConfig>
      | Panel<"nodeGraph", nodeGraph.Options, unknown>
      | Panel<"stat", stat.Options, unknown>
      | Panel<"table", table.Options, table.FieldConfig>
      | Panel<"timeseries", timeSeries.Options, timeSeries.FieldConfig>
    )[];
  }
>;

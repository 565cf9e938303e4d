//! Printer columns, and with them the JSONPath dialect and the format of ages.

use testkit::Crd;

use super::*;

const TYPES: [&str; 5] = ["string", "integer", "number", "boolean", "date"];

fn column(r#type: &str, path: &str) -> Value {
    json!({"name": format!("{type} {path}"), "type": r#type, "jsonPath": path})
}

/// Compares the tables of a CRD that has one version for each set of columns.
async fn assert_same_tables(column_sets: &[Vec<Value>], specs: Vec<Value>) -> Vec<Table> {
    let group = Crd::unique_group();
    let mut definition = Crd::widgets(&group);
    let first = definition["spec"]["versions"][0].take();
    let versions = column_sets.iter().zip(1..).map(|(columns, number)| {
        let (name, storage) = (format!("v{number}"), number == 1);
        let version =
            json!({"name": name, "storage": storage, "additionalPrinterColumns": columns});
        with(first.clone(), version)
    });
    definition["spec"]["versions"] = versions.collect();

    let mut widgets = Samples::of(&format!("{group}/v1"), "Widget", "widgets").await;
    let crd = widgets.cluster.install_crd(definition).await;
    let stored = widgets.cluster.fetch(crd.definition()).await.unwrap();
    let definition: Definition = serde_json::from_value(stored).unwrap();
    widgets.add_all(specs.into_iter().map(|spec| json!({"spec": spec}))).await;

    let mut tables = Vec::new();
    for number in 1..=column_sets.len() {
        let api_version = format!("{group}/v{number}");
        tables.push(widgets.assert_same_table_at(&api_version, Some(&definition)).await);
    }
    tables
}

#[tokio::test]
async fn each_version_has_its_own_columns_or_else_an_age() {
    let wide = json!({"priority": 2, "format": "int32", "description": "How big."});
    let columns = [vec![with(column("integer", ".spec.size"), wide)], vec![]];
    let tables = assert_same_tables(&columns, vec![json!({"size": 3}), json!({})]).await;
    assert_eq!(tables[0].column("integer .spec.size"), [&json!(3), &Value::Null]);
    assert_eq!(tables[1].column("Age").len(), 2);
}

#[tokio::test]
async fn every_type_of_column_matches_for_every_type_of_value() {
    let values = json!([
        null, true, false, 0, -7, 1_000_000, 2.5, -2.5, 0.00001, 0.0001, 123456.5, 1234567.5,
        "", "null", "7", "true", "a\n<b> é", [], [1, "a", null], {}, {"b": {"c": "<&>"}, "a": 1.5},
        "2020-01-02T03:04:05Z", "2020-01-02T03:04:05.678+05:30", "2020-01-02T03:04:05,6Z",
        "2020-01-02T3:04:05Z", "2020-01-02T03:04:60Z", "2020-01-02T03:04:05.0123456789012Z",
        "2020-01-02T03:04:05+25:00", "2020-01-02", "2020-01-02 03:04:05Z", "2020-01-02t03:04:05z",
        "2020-01-02T03:04Z", "2020-01-02T03:04:05", "2020-01-02T03:04:05+0100",
        "2020-02-30T03:04:05Z", "2020-01-02T03:04:05Z[UTC]", "0001-01-01T00:00:00Z",
        "1000-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "2020-01-02T03:04:05.Z", "Z", "aéééa",
        "2020-01-02T03:04:05-24:00", "2020-01-02T24:00:00Z", "2020-1-02T03:04:05Z",
    ]);
    let specs = values.as_array().unwrap().iter().map(|value| json!({"value": value})).collect();
    assert_same_tables(&[TYPES.map(|r#type| column(r#type, ".spec.value")).into()], specs).await;
}

#[tokio::test]
async fn ages_match_on_both_sides_of_each_change_of_unit() {
    const YEAR: i64 = 365 * DAY;
    let edges =
        [0, 2 * MINUTE, 10 * MINUTE, 3 * HOUR, 8 * HOUR, 2 * DAY, 8 * DAY, 2 * YEAR, 8 * YEAR];
    let ages = edges.into_iter().flat_map(|edge| [edge - 30, edge, edge + edge / 3]);
    let specs = ages.map(|age| json!({"time": ago(age)})).collect();
    let tables = assert_same_tables(&[vec![column("date", ".spec.time")]], specs).await;
    tables[0].assert_shows("date .spec.time", &["2d16h", "2y243d", "10y"]);
}

#[tokio::test]
async fn paths_select_what_the_server_selects() {
    let paths = r#"
        . | .spec | .spec. | .spec.missing | .spec.name.deeper | .spec.nothing.deeper
        .metadata.labels.sample | .kind | .apiVersion
        .spec.map.a\.b/c | .spec.map['a\.b/c'] | .spec.map['a.b/c'] | .spec['name'] | .spec['x','name']
        .spec.map.* | .spec.map[*] | .spec.list.* | .spec.list.name
        .spec.list[0].name | .spec.list[-1].name | .spec.list[9] | .spec.list[-9] | .spec.list[]
        .spec.list[*].name | .spec.list[*].only | .spec.list[1:].name | .spec.list[:1].name
        .spec.list[-2:].name | .spec.list[0:-1].name | .spec.list[1:1] | .spec.list[2:1]
        .spec.list[0:9] | .spec.list[::2].only | .spec.list[::0] | .spec.list[::-1]
        .spec.list[2,0].name | .spec.list[0,9].name | .spec.name[0] | .spec.nothing[0]
        .spec.grid[*][0] | .spec.grid[*][*] | .spec.grid[1][0]
        ..only | .spec..only | .spec.map.. | .spec.name.. | .spec.words..[0] | .spec.grid..[0]
        .spec.list[?(@.name=="b")].size | .spec.list[?(@.name=='b')].size
        .spec.list[?(@.name == "b")].size | .spec.list[?(@.name!="a")].name
        .spec.list[?(@.name=="c)")].size | .spec.list[?(@.name=="none")].size
        .spec.list[?(@.name>"a")].name | .spec.list[?(@.name="a")].name | .spec.list[?(@.name==a)].name
        .spec.list[?(@.size>1)].name | .spec.list[?(@.size>=3)].name | .spec.list[?(@.size<2)].name
        .spec.list[?(@.size<=-1)].name | .spec.list[?(@.size=="2")].name | .spec.list[?(@.size>1.5)].name
        .spec.list[?(@.ratio>1.0)].name | .spec.list[?(@.on==true)].name | .spec.list[?(@.on!=true)].name
        .spec.list[?(@.on>false)].name | .spec.list[?(@.only)].name | .spec.list[?(@.missing)].name
        .spec.list[?(@.only=="here")].name | .spec.list[?(@.size==@.twin)].name
        .spec.map[?(@.name=="a")]
        .spec.words[?(@=="y")] | .spec.grid[?(@[0]==3)] | .spec.name word | .spec.name "text"
        .spec.name}{.kind | .spec.name} and more
    "#;
    let paths = paths.lines().flat_map(|line| line.split(" | ")).map(str::trim);
    let columns: Vec<_> =
        paths.filter(|path| !path.is_empty()).map(|path| column("string", path)).collect();
    let count = columns.len();
    let specs = vec![
        json!({
            "name": "widget",
            "nothing": null,
            "map": {"a.b/c": "dotted"},
            "words": ["x", "y"],
            "grid": [[1, 2], [3]],
            "list": [
                {"name": "a", "size": 1, "ratio": 0.5, "on": false},
                {"name": "b", "size": 2, "ratio": 1.5, "on": true, "twin": 2},
                {"name": "c)", "size": 3, "only": "here"},
            ],
        }),
        json!({"name": "", "map": {}, "words": [], "grid": [[], [3]], "list": []}),
        json!({"name": 7, "map": [1], "words": [1, "y"], "grid": [null, [3], 4], "list": [null, 1, {"name": "b"}]}),
        json!({"list": [{"name": null, "size": 1.5, "only": null}, {"name": "b", "size": 2}]}),
        json!({}),
    ];
    let tables = assert_same_tables(&[columns], specs).await;
    assert_eq!(tables[0].column_definitions.len(), count + 1);
    tables[0].assert_shows(r#"string .spec.list[?(@.name=="b")].size"#, &["2"]);
}

#[tokio::test]
async fn a_path_that_does_not_parse_ends_the_columns() {
    let broken = [
        ".a[",
        ".a[x]",
        r#".a["b"]"#,
        ".a[?(@.b",
        ".a[?(@.b=='c)]",
        ".a....b",
        ".a[?(@.b==1&&@.c)]",
    ];
    let size = column("integer", ".spec.size");
    let sets = broken.map(|path| vec![size.clone(), column("string", path), size.clone()]);
    for table in assert_same_tables(&sets, vec![json!({"size": 3})]).await {
        assert_eq!(table.column_definitions.len(), 2);
    }
}

//! Lists that are answered with rows.

use serde_json::{Value, json};

use super::{
    fleets::Fleet,
    front::{Answer, Front},
    queries::MAPS,
};

pub(super) const ROWS: &str = "application/json;as=Rows;g=fleetwatch.dev;v=v1";

fn cells(answer: &Answer) -> Value {
    answer.json["rows"].as_array().expect("rows").iter().map(|row| row["cells"].clone()).collect()
}

#[tokio::test(start_paused = true)]
async fn rows_are_sorted_by_value_and_cut_after_that() {
    let (fleet, [eu, us]) = Fleet::of_fakes(["eu", "us"]);
    fleet.registry.insert(us.0.member("us").labels([("tier", "prod")]));
    for (fake, name, value) in
        [(&eu, "a", "1Gi"), (&eu, "b", "900M"), (&us, "c", "2G"), (&us, "d", "10")]
    {
        fake.put(name, value).await;
    }
    eu.merge("e", json!({})).await;
    let front = Front::ready(fleet.gateway()).await.with("accept", ROWS);
    for (parameters, expected) in [
        ("limit=2", json!([["a", null], ["b", null]])),
        ("reverse=true&limit=2", json!([["d", "prod"], ["c", "prod"]])),
        ("sortBy=data.value&limit=3", json!([["e", null], ["d", "prod"], ["b", null]])),
        ("sortBy=data.value&reverse=true&limit=2", json!([["c", "prod"], ["a", null]])),
        ("sortBy=data.value&fieldSelector=data.value%3E1G", json!([["a", null], ["c", "prod"]])),
    ] {
        let answer =
            front.get(&format!("{MAPS}?columns=NAME,CLUSTER.labels.tier&{parameters}")).await;
        assert_eq!(cells(&answer), expected, "{parameters}");
    }
    front
        .get(&format!("{MAPS}?columns=metadata.managedFields"))
        .await
        .assert_refused(400, "not cached in eu");
    front.get(&format!("{MAPS}?countBy=NAME&limit=1")).await.assert_refused(400, "takes no limit");
    front.get(&format!("{MAPS}?watch=1")).await.assert_refused(406, "only application/json");
}

#[tokio::test(start_paused = true)]
async fn an_object_counts_once_in_each_of_its_groups_up_to_their_limit() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    eu.merge("a", json!({"data": {"1": "x", "2": "x", "3": "y"}})).await;
    eu.put("b", "x").await;
    eu.merge("c", json!({})).await;
    let front = Front::ready(fleet.gateway()).await;
    let rows = front.with("accept", ROWS);
    let answer = rows.get(&format!("{MAPS}?countBy=data.*,CLUSTER.labels.typo")).await;
    assert_eq!(cells(&answer), json!([["x", null], ["y", null], [null, null]]));
    assert_eq!([0, 1, 2].map(|at| answer.json["rows"][at]["count"].clone()), [2, 1, 1]);
    assert!(answer.json["warnings"][0].as_str().unwrap().contains("CLUSTER.labels.typo"));

    let many = Value::from_iter((0..400).map(|number| (number.to_string(), number.to_string())));
    eu.merge("d", json!({"data": many})).await;
    front.until_listed(MAPS, &["a", "b", "c", "d"]).await;
    rows.get(&format!("{MAPS}?countBy=data.*,.data.*")).await.assert_refused(400, "100000 groups");
}

#[tokio::test(start_paused = true)]
async fn a_report_of_many_chunks_has_every_row_once() {
    let (fleet, [eu]) = Fleet::of_fakes(["eu"]);
    let values = Vec::from_iter((0..700).map(|number| format!("{number:0>500}")));
    for (number, value) in values.iter().enumerate() {
        eu.put(&format!("m{number:03}"), value).await;
    }
    let front = Front::ready(fleet.gateway()).await.with("accept", ROWS);
    for order in ["", "&sortBy=data.value"] {
        let answer = front.get(&format!("{MAPS}?columns=data.value{order}")).await;
        assert_eq!(cells(&answer), Value::from_iter(values.iter().map(|own| json!([own]))));
    }
}

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::datasource::MemTable;

use crate::engine::vectors::list_array;
use crate::engine::{Engine, Parameters, Query, Resources, Session};

fn first_row(session: &Session, sql: &str) -> anyhow::Result<Vec<Option<f64>>> {
    let mut row = Vec::new();
    session.run(Query::select(sql)?, &Parameters::new(), |batch| {
        if row.is_empty() && batch.num_rows() > 0 {
            let columns = batch.columns().iter().map(|column| column.as_primitive::<Float64Type>());
            row.extend(columns.map(|column| column.iter().next().flatten()));
        }
        Ok(())
    })?;
    Ok(row)
}

/// The path (3,0), (3,4), (0,4), out of order and sliced from between other rows.
fn corner(list: &DataType) -> RecordBatch {
    let vectors =
        [[9.0, 9.0], [0.0, 4.0], [3.0, 0.0], [3.0, 4.0], [7.0, 7.0]].map(|point| Some(point.to_vec()));
    let columns: [(&str, ArrayRef); 3] = [
        ("layer", Arc::new(Int32Array::from(vec![8, 2, 0, 1, 9]))),
        ("good", Arc::new(BooleanArray::from(vec![true, true, false, true, false]))),
        ("v", cast(&list_array(vectors), list).unwrap()),
    ];
    RecordBatch::try_from_iter(columns).unwrap().slice(1, 3)
}

#[test]
fn every_kind_of_list_gives_the_values_worked_by_hand() {
    let engine = Engine::new(&Resources::default(), None, &Default::default()).unwrap();
    for element in [DataType::Float16, DataType::Float32, DataType::Float64, DataType::Int32] {
        let item = Arc::new(Field::new_list_field(element, true));
        for list in [
            DataType::List(item.clone()),
            DataType::LargeList(item.clone()),
            DataType::FixedSizeList(item, 2),
        ] {
            let rows = corner(&list);
            for partitions in [vec![vec![rows.clone()]], (0..3).map(|row| vec![rows.slice(row, 1)]).collect()]
            {
                let session = Session::new(&engine);
                let table = MemTable::try_new(rows.schema(), partitions).unwrap();
                session.context.register_table("t", Arc::new(table)).unwrap();
                for grouping in ["", "GROUP BY layer < 5"] {
                    let sql = format!(
                        "SELECT sum(norm(v)), sum(dot(v, [1, 2])), max(distance(v, [0, 0])), sum(cosine(v, [1, 0])),
                                path_momentum(layer, v), path_curvature(layer, v), path_chord(layer, v),
                                dot(vector_mean(v), [1, 3]), dot(vector_mean(v, layer), [1, 0]),
                                norm(vector_mean(v) FILTER (WHERE layer = 1)), auroc(dot(v, [1, 0]), good)
                         FROM t {grouping}"
                    );
                    let expected = [12.0, 22.0, 5.0, 1.6, 1.4, 1.0, 5.0, 10.0, 1.0, 5.0, 0.25];
                    let row = first_row(&session, &sql).unwrap();
                    assert_eq!(row.len(), expected.len());
                    for (ours, expected) in row.iter().zip(expected) {
                        assert!((ours.unwrap() - expected).abs() < 1e-12, "{list}: {row:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn the_undefined_is_null_and_a_misuse_is_an_error() {
    let engine = Engine::new(&Resources::default(), None, &Default::default()).unwrap();
    let session = Session::new(&engine);
    for sql in [
        "SELECT cosine([0, 0], [1, 2])",
        "SELECT norm([1, NULL])",
        "SELECT norm(NULL)",
        "SELECT auroc(s, true) FROM (VALUES (1), (2)) t(s)",
        "SELECT path_momentum(l, v) FROM (VALUES (0, [1]), (1, [2]), (2, [1])) t(l, v)",
        "SELECT path_momentum(l, v) FROM (VALUES (0, [1]), (1, NULL), (2, [3])) t(l, v)",
    ] {
        assert_eq!(first_row(&session, sql).unwrap(), [None], "{sql}");
    }
    for (sql, cause) in [
        ("SELECT dot([1], [1, 2])", "vectors of 1 and 2 values"),
        ("SELECT path_chord(0, v) FROM (VALUES ([1]), ([2])) t(v)", "layer 0 twice"),
        ("SELECT auroc(0.5, l) FROM (VALUES (1), (-1)) t(l)", "the label -1"),
        ("SELECT norm('text')", "list of numbers"),
    ] {
        let error = first_row(&session, sql).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

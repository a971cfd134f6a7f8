"""Makes a table of features with Spark, and writes it as Parquet through accel's gateway.

spark-submit spark_features.py webhdfs://127.0.0.1:9479/features/points
"""

import argparse

from pyspark.sql import SparkSession, functions


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output")
    parser.add_argument("--rows", type=int, default=20_000)
    args = parser.parse_args()

    with SparkSession.builder.getOrCreate() as spark:
        points = spark.range(args.rows, numPartitions=4).select(
            functions.randn(1).alias("x"), functions.randn(2).alias("y")
        )
        labelled = points.withColumn("label", (points.x**2 + points.y**2 < 1.4).cast("long"))
        labelled.write.mode("overwrite").parquet(args.output)
        print(f"wrote {spark.read.parquet(args.output).count()} rows")


if __name__ == "__main__":
    main()

\echo Use "CREATE EXTENSION quarry_vector" to load this file. \quit

-- Named as pgvector's own classes are. The strategy number names the metric.

CREATE OPERATOR CLASS vector_cosine_ops DEFAULT FOR TYPE vector USING quarry AS
    OPERATOR 1 <=> (vector, vector) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS vector_l2_ops FOR TYPE vector USING quarry AS
    OPERATOR 2 <-> (vector, vector) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS vector_ip_ops FOR TYPE vector USING quarry AS
    OPERATOR 3 <#> (vector, vector) FOR ORDER BY pg_catalog.float_ops;

CREATE OPERATOR CLASS halfvec_cosine_ops DEFAULT FOR TYPE halfvec USING quarry AS
    OPERATOR 1 <=> (halfvec, halfvec) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS halfvec_l2_ops FOR TYPE halfvec USING quarry AS
    OPERATOR 2 <-> (halfvec, halfvec) FOR ORDER BY pg_catalog.float_ops;
CREATE OPERATOR CLASS halfvec_ip_ops FOR TYPE halfvec USING quarry AS
    OPERATOR 3 <#> (halfvec, halfvec) FOR ORDER BY pg_catalog.float_ops;

;; Model-written.
(define (problem machining-cell-1)
  (:domain machining-cell)
  (:objects shaft flange - steel-part
            bracket housing - aluminium-part
            infeed outfeed - store)
  (:init
    (at shaft infeed) (at bracket infeed) (at flange lathe) (at housing gauge)
    (occupied lathe) (gripper-empty) (door-open mill) (door-open washer) (tool-worn mill)
    (turned flange) (milled housing) (oily flange) (fits-chuck shaft) (fits-chuck flange))
  (:goal (and)))

;; Model-written.
(define (problem saturday-morning)
  (:domain livery-yard)
  (:objects comet duchess jasper - horse
            pepper biscuit - pony
            paddock meadow - area
            stall1 stall2 stall3 stall4 stall5 - stall
            dressage-saddle jumping-saddle small-saddle - saddle
            hay oats carrots - fodder)
  (:init
    (path yard arena) (path arena yard) (path yard paddock) (path paddock yard)
    (path paddock meadow) (path meadow paddock)
    (at comet stall1) (at duchess stall2) (at pepper stall3) (at jasper arena) (at biscuit paddock)
    (empty stall4) (empty stall5) (dirty stall1) (dirty stall3) (dirty stall4)
    (rugged duchess) (rugged biscuit) (lame duchess)
    (groomed jasper) (saddled jasper) (wearing jasper jumping-saddle)
    (on-rack dressage-saddle) (on-rack small-saddle)
    (fits dressage-saddle comet) (fits dressage-saddle duchess)
    (fits jumping-saddle comet) (fits jumping-saddle jasper)
    (fits small-saddle pepper) (fits small-saddle biscuit)
    (may-eat comet hay) (may-eat duchess hay) (may-eat jasper hay) (may-eat pepper hay) (may-eat biscuit hay)
    (may-eat comet oats) (may-eat duchess oats) (may-eat jasper oats)
    (may-eat comet carrots) (may-eat duchess carrots) (may-eat jasper carrots)
    (may-eat pepper carrots) (may-eat biscuit carrots))
  (:goal (and)))
